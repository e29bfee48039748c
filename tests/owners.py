"""A cluster in this process, whose agents' owners edit policies and use their tools."""

import hashlib
from contextlib import AsyncExitStack, asynccontextmanager
from unittest.mock import patch

import pytest
import trio

import sharness
from real import PATIENCE
from sharness.client.tool_calls import call_tool
from sharness_protocol.core import limits


async def eventually(probe):
    while not (value := await probe()):
        await trio.sleep(0.02)
    return value


def words(delivery):
    return delivery["content"][0].get("text")


class Owner:
    def __init__(self, cluster, name, endpoint):
        self.endpoint, self.send = endpoint, endpoint.send
        self.registry_key = cluster.registry.key
        self.entry = cluster.agents[name]
        self.policy = cluster.dir / "agents" / name / "policy.toml"

    async def tool(self, name, /, **arguments):
        entry = self.entry
        return await trio.to_thread.run_sync(call_tool, entry.mcp_url, entry.owner_token, name, arguments)

    async def as_agent(self, name, /, **arguments):
        entry = self.entry
        return await trio.to_thread.run_sync(call_tool, entry.mcp_url, entry.runtime_token, name, arguments)

    async def set_policy(self, text, check=None):
        """Save it, and wait until it is in force."""
        if check is not None:
            self.policy.with_name("check.py").write_text(check)
        self.policy.write_text(text)
        await self.in_force()

    async def in_force(self):
        digest = hashlib.sha256(self.policy.read_bytes()).hexdigest()

        async def loaded():
            status = await self.tool("status")
            return status["policy_sha256"] == digest and "policy" not in status["problems"]

        await eventually(loaded)

    async def problem(self, subject="policy", saying=""):
        async def shown():
            problem = (await self.tool("status"))["problems"].get(subject, "")
            return saying in problem and problem

        return await eventually(shown)

    async def failure(self, to, content):
        with pytest.raises(sharness.SendError) as caught:
            await self.send(to, content)
        return caught.value

    async def inbox(self):
        return (await self.tool("read_inbox", limit=500))["deliveries"]

    async def held(self):
        return (await self.tool("list_held", limit=500))["held"]

    async def rules(self):
        return [one["rule"] for one in (await self.tool("read_decisions"))["decisions"]]

    async def sorted_out(self, count):
        """Once there are `count`: the delivered texts, and the held ones with their rules."""

        async def both():
            inbox, held = await self.inbox(), await self.held()
            return len(inbox) + len(held) >= count and (inbox, held)

        inbox, held = await eventually(both)
        return list(map(words, inbox)), {words(one["delivery"]): one["rule"] for one in held}


def write_files(dir, name, **files):
    """Put `policy.toml` or `check.py` in an agent's folder before it starts."""
    folder = dir / "agents" / name
    folder.mkdir(parents=True, exist_ok=True)
    for stem, text in files.items():
        (folder / {"policy": "policy.toml", "check": "check.py"}[stem]).write_text(text)


@asynccontextmanager
async def owners(dir, *names, **policies):
    for name, policy in policies.items():
        write_files(dir, name, policy=policy)
    with trio.fail_after(PATIENCE), patch.multiple(limits, POLICY_POLL=0.02, POLICY_SETTLE=0.02):
        async with AsyncExitStack() as stack:
            cluster = await stack.enter_async_context(sharness.open_cluster(names, dir))
            yield [
                Owner(cluster, name, await stack.enter_async_context(cluster.connect(name))) for name in names
            ]
