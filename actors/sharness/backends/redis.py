"""The Router's feed on Redis: a Network whose `redis://` connection runs the commands of `feed.py`.

Each frame of commands is one run of `feed.lua`, and Redis runs scripts one at a time: that is the
one order. An agent's whole backlog is one hash, so however Redis loses it (expiry, eviction, a
flush) its epoch goes with it. The hash also names the channel of the Router process that follows
the agent. The script publishes each message once to each process that has a recipient, so no process
hears of other agents' traffic, and nothing polls.

A follower also subscribes to its agent's key, on which the script announces a new backlog or a new
follower. Redis loses a subscription only with its connection, so a follower always learns that its
place is gone.

Beside the backlogs, sorted sets say who has how much where, for the total limit. They are only an
index: where one names a backlog that Redis has lost, the script corrects it on meeting it.
"""

import logging
import os
import re
import ssl
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any
from urllib.parse import unquote, urlsplit

import trio
from coredis.connection import TCPConnection, TCPLocation
from coredis.exceptions import RedisError

from sharness_protocol.communication.feed import (
    COMMAND,
    Append,
    Command,
    Dropped,
    Fed,
    Follow,
    Trim,
    Unfollow,
)
from sharness_protocol.communication.router_wire import Delivery, Welcome
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode

from ..runtime.dialling import system_trust
from ..runtime.ports import Connection, Handler, LinkClosed, Network
from ..runtime.supervisor import root_cause

_SCRIPT = (files(__package__) / "feed.lua").read_bytes()
_PROBE = (files(__package__) / "probe.lua").read_bytes()
_PREFIX = b"sharness:2:"  # the format's version, so that Routers that disagree on it share nothing
_BACKLOG = _PREFIX + b"agent:"
_RECORD = struct.Struct(">BII")  # kind, and the sizes of its two parts
_PLACE = struct.Struct(">dd")  # ticket and number: Lua has only doubles
_BOUNDS = struct.Struct(">ddddd")
_DELIVERY, _RESUMED, _DROPPED = 0, 2, 3

_log = logging.getLogger("sharness")
logging.getLogger("coredis").disabled = True  # it prints a traceback for what is reported here in a line


@dataclass(frozen=True)
class RedisAddress:
    host: str
    port: int
    database: int
    tls: bool
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "RedisAddress":
        """Raises ValueError, which quotes nothing: in a URL that is wrong, any part may be the password."""
        try:
            parts = urlsplit(url.strip())
            database = re.fullmatch(r"/?([0-9]{0,5})/?", parts.path)
            known = parts.scheme in ("redis", "rediss") and not parts.query and not parts.fragment
            if known and database and parts.hostname:
                user, password = (each and unquote(each) for each in (parts.username, parts.password))
                tls = parts.scheme == "rediss"
                return cls(parts.hostname, parts.port or 6379, int(database[1] or 0), tls, user, password)
        except ValueError:
            pass
        raise ValueError(
            "write redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS, "
            "with any of / ? # in the password percent-encoded"
        )

    def __str__(self) -> str:
        return f"Redis at {self.host}:{self.port}"


class RedisNetwork:
    """Connects to `redis://` and `rediss://` URLs, and leaves everything else to `others`."""

    def __init__(
        self,
        others: Network,
        *,
        backlog_messages: int = limits.BACKLOG_MESSAGES,
        expiry: int = limits.BACKLOG_EXPIRY,
    ) -> None:
        self._others, self._backlog_messages, self._expiry = others, backlog_messages, expiry
        self.problem: str | None = "Redis has not answered yet"
        """Why there is no feed, or None while there is one."""

    def connect(self, url: str) -> AbstractAsyncContextManager[Connection]:
        if url.strip().lower().startswith(("redis://", "rediss://")):
            return self._connect(RedisAddress.parse(url))
        return self._others.connect(url)

    async def serve(self, address: str, handler: Handler, *, task_status: trio.TaskStatus[str]) -> None:
        await self._others.serve(address, handler, task_status=task_status)

    @asynccontextmanager
    async def _connect(self, at: RedisAddress) -> AsyncIterator[Connection]:
        redis = TCPConnection(
            TCPLocation(at.host, at.port),
            username=at.user,
            password=at.password,
            db=at.database,
            ssl_context=system_trust() if at.tls else None,
            connect_timeout=limits.FEED_TIMEOUT,
            stream_timeout=limits.FEED_TIMEOUT,
        )
        feed = _Feed(redis, at, self._backlog_messages, self._expiry)
        try:
            async with trio.open_nursery() as nursery:
                with feed.explained():
                    await nursery.start(redis.run)
                await feed.open(nursery)
                self.problem = None
                _log.info("connected to %s", at, extra={"event": "feed_connected"})
                yield feed
                nursery.cancel_scope.cancel()
        except* LinkClosed as group:
            raise root_cause(group) from None
        finally:
            if feed.problem not in (None, self.problem):
                _log.warning("%s", feed.problem, extra={"event": "feed_lost"})
            self.problem = feed.problem or "the link to Redis was dropped"


class _Feed:
    def __init__(self, redis: TCPConnection, at: RedisAddress, backlog_messages: int, expiry: int) -> None:
        self.problem: str | None = None
        self._redis, self._at, self._expiry = redis, at, expiry
        self._backlog_messages = backlog_messages
        self._channel = _PREFIX + b"router:" + os.urandom(8).hex().encode()
        self._welcomed: dict[bytes, int] = {}  # tickets, by the key of their agent
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._reader = trio.lowlevel.ParkingLot()

    async def open(self, nursery: trio.Nursery) -> None:
        server = await self._ask(b"INFO", b"server")
        self._life = server.partition(b"run_id:")[2][:16]
        memory = re.search(rb"\bmaxmemory:([0-9]+)", await self._ask(b"INFO", b"memory"))
        # The other half is for Redis's own overhead, and for what it buffers for the Routers.
        total = (memory and int(memory[1]) // 2) or limits.TOTAL_BACKLOG_BYTES
        self._bounds = _BOUNDS.pack(
            self._backlog_messages, limits.BACKLOG_BYTES, total, limits.FEED_STEP_BYTES, self._expiry
        )
        routers = await self._ask(b"PUBSUB CHANNELS", b"sharness:*:router:*")
        if not all(channel.startswith(_PREFIX) for channel in routers):
            _log.warning(
                "a Router of another release uses %s. Its agents and this Router's cannot reach each other "
                "until both run the same release",
                self._at,
                extra={"event": "feed_split"},
            )
        self._script = await self._ask(b"SCRIPT LOAD", _SCRIPT)
        self._probe = await self._ask(b"SCRIPT LOAD", _PROBE)
        await self._check_writable()
        with self.explained():
            self._redis.send_command(b"SUBSCRIBE", self._channel)
            self._redis.send_command(b"UNSUBSCRIBE", _PREFIX + b"probe")
        await self._ask(b"PING")  # a refusal to subscribe arrives in place of this answer
        for task in (self._listen, self._keep_alive, self._renew):
            nursery.start_soon(task)

    async def _check_writable(self) -> None:
        """Or a Router would be ready until its first message, and again after each reconnection."""
        if b"role:master" not in await self._ask(b"INFO", b"replication"):
            raise self._closed("it is a replica: give the URL of the primary")
        if refusal := await self._ask(b"EVALSHA", self._probe, 0, _PREFIX + b"probe"):
            raise self._closed(f"it refuses {refusal.decode(errors='replace')}")

    async def send(self, messages: list[bytes]) -> None:
        commands = [COMMAND.decode(message) for message in messages]
        with self.explained():
            for command in commands:
                if isinstance(command, Follow):
                    self._redis.send_command(b"SUBSCRIBE", _key(command.agent))
                elif isinstance(command, Unfollow):
                    self._welcomed.pop(_key(command.agent), None)
                    self._redis.send_command(b"UNSUBSCRIBE", _key(command.agent))
        await self._run([_fields(command) for command in commands])

    async def receive(self) -> list[bytes]:
        while not self._unread:
            await self._reader.park()
        await trio.lowlevel.checkpoint()
        frame, self._unread, self._unread_bytes = self._unread, [], 0
        return frame

    async def _run(self, commands: Sequence[Sequence[bytes | int]]) -> None:
        # The answer comes behind what the script published to this process. Waiting for it keeps a
        # crowd of Follows from overflowing what Redis will buffer for a subscriber.
        while True:
            settings = _PREFIX, self._life, os.urandom(12), self._channel, self._bounds
            fields = (each for command in commands for each in command)
            ran = await self._ask(b"EVALSHA", self._script, 0, *settings, *fields)
            if not (commands := commands[ran:]):
                return

    async def _listen(self) -> None:
        with self.explained():
            async with aclosing(self._redis.push_messages) as pushes:
                push: Any
                async for push in pushes:
                    if push[0] == b"message":
                        self._hear(*push[1:])

    def _hear(self, channel: bytes, records: bytes) -> None:
        if channel == self._channel:
            heard = [encode(fed) for fed in self._read(records)]
        else:  # a Follow that is not yet welcomed comes after this, so it stands
            heard = [encode(Fed(self._welcomed.pop(channel), None))] if channel in self._welcomed else []
        self._unread += heard
        self._unread_bytes += len(records)
        if self._unread_bytes > limits.FEED_UNREAD_BYTES:
            raise self._closed("this Router cannot keep up with it")
        self._reader.unpark()

    def _read(self, records: bytes) -> Iterator[Fed | Dropped]:
        at = 0
        while at < len(records):
            kind, places_size, body_size = _RECORD.unpack_from(records, at)
            middle = at + _RECORD.size + places_size
            places, body = records[at + _RECORD.size : middle], records[middle : middle + body_size]
            at = middle + body_size
            if kind == _DELIVERY:
                for ticket, number in _PLACE.iter_unpack(places):
                    yield Fed(int(ticket), Delivery(int(number), body))
            elif kind == _DROPPED:
                yield Dropped(*map(int, _PLACE.unpack(places)))
            else:
                ticket, seen = map(int, _PLACE.unpack_from(places))
                self._welcomed[places[_PLACE.size :]] = ticket
                yield Fed(ticket, Welcome(body, seen, kind == _RESUMED))

    async def _keep_alive(self) -> None:
        while True:
            await trio.sleep(limits.KEEPALIVE)
            await self._check_writable()
            await self._run([])  # which also lets backlogs expire while there is no traffic

    async def _renew(self) -> None:
        """Only the backlogs of absent agents should expire. A Trim of nothing renews one."""
        while True:
            await trio.sleep(self._expiry / 3)
            renewals = [(b"t", key, 0) for key in self._welcomed]
            for start in range(0, len(renewals), limits.FRAME_MESSAGES):
                await self._run(renewals[start : start + limits.FRAME_MESSAGES])

    async def _ask(self, command: bytes, *arguments: bytes | int) -> Any:
        with self.explained():
            return await self._redis.create_request(command, *arguments)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            cause: BaseException = error
            while cause.__cause__ is not None and not isinstance(cause, ssl.SSLError):
                cause = root_cause(cause.__cause__)
            lost = isinstance(cause, OSError | RedisError) and str(cause)
            raise self._closed(lost or "the connection was lost") from None

    def _closed(self, why: str) -> LinkClosed:
        if self._at.password:  # a server that does not know a command repeats its arguments
            why = why.replace(self._at.password, "***")
        self.problem = self.problem or f"cannot use {self._at}: {why}"
        return LinkClosed(self.problem)


def _key(agent: bytes) -> bytes:
    return _BACKLOG + agent.hex().encode()


def _fields(command: Command) -> Sequence[bytes | int]:
    match command:
        case Append(sender, id, recipients, message):
            return b"a", sender, id, message, len(recipients), *map(_key, recipients)
        case Follow(agent, ticket, epoch, seen):
            return b"f", _key(agent), ticket, epoch, seen
        case Unfollow(agent):
            return b"u", _key(agent)
        case Trim(agent, seen):
            return b"t", _key(agent), seen
