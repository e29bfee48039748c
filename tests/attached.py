"""Real Nodes in this process, with each endpoint behind its attach server."""

import json
from contextlib import asynccontextmanager
from functools import partial

import trio
from websockets.trio.client import connect as open_websocket

from sharness.attach.server import serve_attach
from sharness.attach.tokens import Tokens
from sharness.attention.notice_source import NoticeSource
from sharness.client import connect
from sharness.client.tool_calls import call_tool
from sharness.history.gated_export import GatedExporter
from sharness.policy_io.live import LivePolicy
from sharness.runtime.actor import Actor
from sharness.runtime.sqlite import SqliteDisk
from sharness.runtime.websocket import WebsocketNetwork
from sharness.state.folders import ActorFolder
from sharness_protocol.communication.router import Router
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint.api import Register
from sharness_protocol.endpoint.settings import Settings
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry import Registry

REGISTRY = Keys(bytes(32))


class Agent:
    def __init__(self, name, folder, urls, nursery):
        self.name, self._urls, self._nursery = name, urls, nursery
        self.store, self.index = folder / f"{name}.db", folder / f"{name}-search.db"
        self.tokens = Tokens(f"{name}-runtime", f"{name}-owner")
        self.port = 0

    async def start(self):
        self.port = await self._nursery.start(self._live)
        self.ws_url, self.mcp_url = f"ws://127.0.0.1:{self.port}/ws", f"http://127.0.0.1:{self.port}/mcp"

    async def stop(self):
        self._life.cancel()
        await self._ended.wait()

    async def _live(self, task_status):
        keys = Keys(digest("test", self.name.encode()))
        node = Endpoint(Settings(self.name, f"{self.name}'s owner", keys, REGISTRY.signing_key, "admit"))
        self._ended = trio.Event()
        with SqliteDisk(self.store) as disk:
            async with trio.open_nursery() as nursery:
                self._life = nursery.cancel_scope
                self.actor = Actor(node, network=WebsocketNetwork(), disk=disk, dial=self._urls)
                self.actor_alone = await nursery.start(self._act)
                await self.actor.call(Register())
                where = {"store": self.store, "search_index": self.index, "port": self.port}
                no_policy = LivePolicy(self.store.with_suffix(".toml"))
                where["exporter"] = GatedExporter(self.name, "", REGISTRY.signing_key, self.store, no_policy)
                where["notices"] = NoticeSource(self.actor, where["exporter"], ActorFolder(self.store.parent))
                where["scrub"] = disk.scrub
                attach = partial(
                    serve_attach, self.actor, name=self.name, tokens=lambda: self.tokens, **where
                )
                task_status.started(await nursery.start(attach))
        self._ended.set()

    async def _act(self, task_status):
        async with trio.open_nursery() as nursery:
            await nursery.start(self.actor.run)
            task_status.started(nursery.cancel_scope)

    def connect(self):
        return connect(self.ws_url, token=self.tokens.runtime)

    async def tool(self, name, /, **arguments):
        return await trio.to_thread.run_sync(call_tool, self.mcp_url, self.tokens.owner, name, arguments)

    @asynccontextmanager
    async def raw(self):
        """A websocket that knows nothing of sharness."""
        headers = {"Authorization": f"Bearer {self.tokens.runtime}"}
        async with open_websocket(self.ws_url, additional_headers=headers, proxy=None) as socket:
            yield Raw(socket)


class Raw:
    def __init__(self, socket):
        self.socket, self._unread = socket, []

    async def next(self):
        if not self._unread:
            frame = json.loads(await self.socket.recv())
            self._unread = frame if isinstance(frame, list) else [frame]
        return self._unread.pop(0)

    async def call(self, method, **params):
        await self.socket.send(json.dumps(rpc(1, method, **params)))
        return await self.next()


def rpc(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@asynccontextmanager
async def agents(folder, *names):
    with trio.fail_after(90), SqliteDisk(folder / "registry.db") as disk:
        async with trio.open_nursery() as nursery:
            serving = partial(Actor, network=WebsocketNetwork(), listen="127.0.0.1:0")
            urls = {
                "registry": [await nursery.start(serving(Registry(REGISTRY, "admit"), disk=disk).run)],
                "router": [await nursery.start(serving(Router(REGISTRY.signing_key)).run)],
            }
            started = [Agent(name, folder, urls, nursery) for name in names]
            for agent in started:
                await agent.start()
            yield started
            nursery.cancel_scope.cancel()


async def send_all(endpoint, to, contents):
    """Send them all without waiting for each, in order."""
    waiting, sent = iter(enumerate(contents)), {}

    async def send_next():
        number, content = next(waiting)
        sent[number] = await endpoint.send(to, content)

    async with trio.open_nursery() as nursery:
        for _ in contents:
            nursery.start_soon(send_next)
    return [sent[number] for number in sorted(sent)]


async def take(messages, count):
    return [await anext(messages) for _ in range(count)]


async def until(condition):
    while not condition():
        await trio.sleep(0.01)


async def emptied(agent):
    """Wait until the agent has acknowledged everything."""
    while (await agent.tool("read_inbox"))["deliveries"]:
        await trio.sleep(0.01)
