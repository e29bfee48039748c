"""What the page can ask for: how the folder stands, an agent's owner tools, a send, and its policy."""

import hashlib
from typing import IO, Any

import msgspec
import trio

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..attention.folder_watch import FolderWatch
from ..client import ConnectError, Sent, connect
from ..client.http_files import HttpFiles
from ..state.manifest import choose_agent
from ..tools.toolkit import JsonObject
from .policy_calls import POLICY_CALLS


class _Draft(msgspec.Struct):
    to: str
    text: str
    data: str
    """JSON text, or nothing."""
    key: str
    reply_to: str | None = None


class PageCalls:
    def __init__(self, watch: FolderWatch) -> None:
        self._watch = watch

    async def call(self, path: str, arguments: JsonObject) -> object:
        """`path` is `state`, or an agent's name, a slash and what to ask of it."""
        if path == "state":
            return await self._state(arguments.get("version"))
        typed, _, what = path.partition("/")
        name = choose_agent(typed, list(self._watch.standings))
        if what == "send":
            return await self._send(name, msgspec.convert(arguments, _Draft))
        if what in POLICY_CALLS:
            return await trio.to_thread.run_sync(
                POLICY_CALLS[what], self._watch.folder.agent(name), arguments
            )
        return _spell_data(await self._watch.call(name, what, arguments), name)

    async def save_file(self, path: str, to: IO[bytes]) -> None:
        """`path` is an agent's name, a slash and the file's hash."""
        typed, _, sha256 = path.partition("/")
        agent = self._watch.agent(choose_agent(typed, list(self._watch.standings)))
        await HttpFiles(agent.ws_url, agent.owner_token).save(sha256, to, timeout=limits.CONSOLE_SEND_WAIT)

    async def _state(self, known: object) -> JsonObject:
        """It waits a while for the state to differ from the version that is `known`."""
        with trio.move_on_after(limits.CONSOLE_WAIT):
            while self._describe()["version"] == known:
                await self._watch.changed.wait()
        return self._describe()

    def _describe(self) -> JsonObject:
        watch = self._watch
        actors = watch.manifest.actors() if watch.manifest else {}
        state = {"folder": str(watch.folder.path), "trouble": watch.trouble, "actors": actors}
        whole = {**state, "agents": dict(sorted(watch.standings.items()))}
        return {**whole, "version": hashlib.sha256(msgspec.json.encode(whole)).hexdigest()}

    async def _send(self, name: str, draft: _Draft) -> Sent:
        """Over the websocket, since `send_message` would wait long for a member who is away."""
        content = [text_part(draft.text)] if draft.text else []
        if draft.data.strip():
            try:
                content.append(data_part(msgspec.json.decode(draft.data)))
            except (ValueError, RecursionError) as error:
                raise Failure("invalid_content", f"the data is not JSON ({error}): correct it") from None
        agent = self._watch.agent(name)
        place: JsonObject = {"reply_to": draft.reply_to} if draft.reply_to else {}
        try:
            async with connect(agent.ws_url, token=agent.owner_token) as endpoint:
                return await endpoint.send(
                    draft.to, content, key=draft.key, timeout=limits.CONSOLE_SEND_WAIT, **place
                )
        except ConnectError as error:
            if error.reason != "unavailable":
                raise
            raise Failure("unavailable", f"the endpoint of {name} did not answer") from None


def _spell_data(result: Any, agent: str) -> Any:
    """Give each data part as `json` text. A browser would round its large numbers, and reorder its keys."""
    if isinstance(result, list):
        return [_spell_data(item, agent) for item in result]
    if not isinstance(result, dict):
        return result
    return {
        key: [_spell_part(part, agent) for part in value]
        if key == "content" and isinstance(value, list)
        else _spell_data(value, agent)
        for key, value in result.items()
    }


def _spell_part(part: Any, agent: str) -> Any:
    if isinstance(part, dict) and part.get("type") == "file":
        return part | {"agent": agent}  # whom the page asks for it
    if not (isinstance(part, dict) and part.get("type") == "data" and "value" in part):
        return part
    line = msgspec.json.format(msgspec.json.encode(part["value"]), indent=0)
    indent = 2 if 60 < len(line) < 4096 else 0  # indenting multiplies the size of deep data
    return {"type": "data", "json": msgspec.json.format(line, indent=indent).decode()}
