"""The one Trio actor, which runs any Node.

It takes a bounded slice of its mailbox, hands each Event to the Node, commits all the resulting
writes at once, and feeds the completions back. Timers and completions bypass the mailbox. Any
exception, a failed write included, ends the actor: that is a Crash, and its supervisor's business.
"""

import heapq
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

import trio

from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import (
    Call,
    DecideContract,
    ProposeContract,
    Result,
    SendPost,
    StopWaiting,
)

from .actor_links import Links
from .mailbox import Mailbox
from .ports import Disk, Network

if TYPE_CHECKING:
    from .recorder import Recorder

Screener = Callable[[Any], Awaitable[tuple[bool | Literal["ask"] | None, str]]]
"""Answers a Screen in its own time: allow, refuse, ask the owner or None for no answer, and why."""


class Actor:
    """One life of one Node.

    It listens at `listen` (`HOST:PORT`), if given, and keeps each link in `dial` connected to one of
    its URLs. `on_note` is told of every Note, for metrics.
    """

    def __init__(
        self,
        node: n.Node,
        *,
        network: Network,
        disk: Disk | None = None,
        listen: str | None = None,
        dial: Mapping[str, Sequence[str]] | None = None,
        screen: Screener | None = None,
        on_note: Callable[[str, float], None] | None = None,
        clock: Callable[[], float] = time.time,
        seed: bytes | None = None,
        recorder: "Recorder | None" = None,
    ) -> None:
        self._topics: dict[str, trio.Event] = {}
        self._disk, self._network, self.recorder = disk, network, recorder
        self._handle = recorder.watching(node) if recorder else node.handle
        self._listen, self._dial = listen, dial or {}
        self._screen, self._on_note, self._clock = screen, on_note, clock
        self._seed = seed or os.urandom(64)
        self._mailbox = Mailbox()
        self._links = Links(network, self._mailbox, self._seed[32:])
        self._storage: deque[n.StorageRequest] = deque()
        self._answers: deque[n.Event] = deque()
        self._deadlines: dict[str, float] = {}
        self._alarms: list[tuple[float, str]] = []
        self._callers: dict[int, Callable[[Any], None]] = {}
        self.next_request = 1
        """The id that the next Request will get."""
        self._stopped = False

    async def run(self, *, task_status: trio.TaskStatus[str | None] = trio.TASK_STATUS_IGNORED) -> None:
        """Run until cancelled. Reports the URL that it listens at, if any, once the Node has booted."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._step(n.Boot(self._seed[:32]))
                while self._storage or self._answers:
                    await self._run_storage()
                url = None
                if self._listen is not None:
                    url = await self._nursery.start(self._network.serve, self._listen, self._links.accept)
                for name, urls in self._dial.items():
                    self._nursery.start_soon(self._links.dial, name, urls, name=f"dial {name}")
                task_status.started(url)
                await self._loop()
        finally:
            self._stopped = True
            if self.recorder:
                self.recorder.close()
            for topic in list(self._topics):
                self._announce(topic)
            for request in list(self._callers):
                self._callers.pop(request)(_stopped())

    def changed(self, topic: str) -> trio.Event:
        """Is set at the next change under `topic`, or when the actor stops. Take it before reading.

        An Endpoint's topics are `inbox`, `held`, `approvals`, `decisions`, `history` and `status`.
        """
        event = self._topics.setdefault(topic, trio.Event())
        if self._stopped:
            event.set()
        return event

    @property
    def news(self) -> trio.Event:
        return self.changed("inbox")

    def _announce(self, topic: str) -> None:
        if (event := self._topics.pop(topic, None)) is not None:
            event.set()

    def tell(self, event: n.Event) -> None:
        """Pass the Node an Event from its owner, such as PolicyChanged."""
        self._mailbox.put_now([event])

    def submit(self, body: object, on_reply: Callable[[Any], None]) -> None:
        """Make a Request. The Node sees them in this order. `on_reply` gets the result or a `Failure`."""
        if self._stopped:
            on_reply(_stopped())
        elif len(self._callers) >= limits.WAITING_REQUESTS:
            on_reply(
                Failure("overloaded", f"{limits.WAITING_REQUESTS} requests are waiting: try again shortly")
            )
        else:
            self._request(body, on_reply)

    def _request(self, body: object, on_reply: Callable[[Any], None]) -> None:
        self._callers[self.next_request] = on_reply
        self._mailbox.put_now([n.Request(self.next_request, body)])
        self.next_request += 1

    def stop_waiting(self, requests: Iterable[int]) -> None:
        """Say that whoever made these has gone. It is never refused, or a failure would go to nobody."""
        if unanswered := [request for request in requests if request in self._callers]:
            self._request(StopWaiting(unanswered), lambda _: None)

    async def call(self, body: Call[Result]) -> Result:
        """Make a Request, and return its result or raise its `Failure`."""
        results: list[Any] = []
        done = trio.Event()

        def finish(result: object) -> None:
            results.append(result)
            done.set()

        request = self.next_request
        self.submit(body, finish)
        try:
            await done.wait()
        finally:
            if not results and isinstance(body, SendPost | ProposeContract | DecideContract):
                self.stop_waiting([request])
        if isinstance(results[0], Failure):
            raise results[0]
        return cast(Result, results[0])

    async def _loop(self) -> None:
        offset = self._clock() - trio.current_time()
        while True:
            if self.recorder:
                self.recorder.flush()
            # Trio's clock stands still while the machine sleeps, so a long wait is taken in short ones.
            until = self._next_alarm()
            until = min(until, trio.current_time() + limits.CLOCK_POLL) if self._deadlines else until
            await self._mailbox.wait(0 if self._storage or self._answers else until)
            now, before = trio.current_time(), offset
            if abs((offset := self._clock() - now) - before) > limits.CLOCK_TOLERANCE:
                self._step(n.ClockJumped())
            while self._next_alarm() <= now:
                timer = heapq.heappop(self._alarms)[1]
                del self._deadlines[timer]
                self._step(n.TimerFired(timer))
            for event in self._mailbox.take():
                self._step(event)
            await self._run_storage()

    async def _run_storage(self) -> None:
        """Run leading reads, whose answers may add to the commit, and then commit once."""
        for _ in range(limits.MAILBOX_SLICE):
            if self._answers:
                self._step(self._answers.popleft())
            elif self._storage and isinstance(self._storage[0], n.Read | n.Scan):
                await self._store([self._storage.popleft()])
            else:
                break
        if self._storage:
            requests, self._storage = list(self._storage), deque()
            await self._store(requests)

    async def _store(self, requests: list[n.StorageRequest]) -> None:
        assert self._disk is not None, "this Node stores things, so its actor needs a Disk"
        for request, rows in zip(requests, await self._disk.run(requests), strict=True):
            self._step(n.StorageCompleted(request.id, rows))

    def _step(self, event: n.Event) -> None:
        for effect in self._handle(event, self._clock()):
            match effect:
                case n.Reply(request, result):
                    self._callers.pop(request)(result)
                case n.Send(link, message):
                    self._links.send(link, message)
                case n.Write() | n.Read() | n.Scan() | n.Claim():
                    self._storage.append(effect)
                case n.Note(name, value):
                    if self._on_note:
                        self._on_note(name, value)
                case n.SetTimer(timer, delay):
                    self._deadlines[timer] = deadline = trio.current_time() + delay
                    heapq.heappush(self._alarms, (deadline, timer))
                case n.CancelTimer(timer):
                    self._deadlines.pop(timer, None)
                case n.Deliver():
                    self._announce("inbox")
                case n.Changed(topic):
                    self._announce(topic)
                case n.Close(link):
                    self._links.close(link)
                case n.Screen():
                    self._nursery.start_soon(partial(self._ask_owner, effect), name="screen")
                case n.Choose(name, options):
                    self._answers.append(n.Chosen(name, options[0]))

    def _next_alarm(self) -> float:
        if len(self._alarms) > 2 * len(self._deadlines) + 64:
            self._alarms = sorted((deadline, timer) for timer, deadline in self._deadlines.items())
        while self._alarms and self._deadlines.get(self._alarms[0][1]) != self._alarms[0][0]:
            heapq.heappop(self._alarms)
        return self._alarms[0][0] if self._alarms else float("inf")

    async def _ask_owner(self, screen: n.Screen) -> None:
        allow, reason = await self._screen(screen.subject) if self._screen else (None, "no check is loaded")
        self.tell(
            n.Verdict(screen.id, False, reason, ask=True)
            if allow == "ask"
            else n.Verdict(screen.id, allow, reason)
        )


def _stopped() -> Failure:
    # Not "unavailable", which promises that nothing was posted.
    return Failure(
        "interrupted", "the endpoint stopped before it answered: repeat the request with the same key"
    )
