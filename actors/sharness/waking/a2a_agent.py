"""`serve --a2a`: an existing A2A agent behind this endpoint.

A2A does not promise that a repeated message runs once. So each step is written down before the next:

| The run has | After a restart |
|---|---|
| No note | The message is sent |
| A note, and no task | The agent may have it. Nothing is sent, and the peer and the owner are told |
| A task | The task is polled again |
| An outcome | The outcome is posted, under the same key |
"""

import sqlite3
import time
from contextlib import suppress
from hashlib import sha256

import httpx2
import trio
from a2a import types as a2a
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol
from a2a.utils.errors import A2AError, TaskNotFoundError
from msgspec import Struct

from sharness_protocol.communication.content import Part, as_text, data_part, files_in, text_part
from sharness_protocol.core import limits

from ..client import Delivery, EndpointError, SetAside
from .a2a_parts import (
    ASKING,
    STATES,
    Label,
    State,
    Uncarried,
    fetch_files,
    from_a2a,
    split_label,
    store_files,
    to_a2a,
)
from .journal import Notes
from .replies import Replies, is_too_late
from .waker import AttemptFailed, log
from .web_client import OverLimit

_STATE_NAMES = {number: name for name, number in STATES.items()}
_NOT_STARTED = (401, 403, 404, 405, 429, 503)
_TOLD = ("kind", "sender", "address", "members", "post_id", "thread", "recovered")
_IN_DOUBT = "it comes from a recovery, and the A2A agent may have had it before"
_NOTICE_SLOT = 1  # which leaves the usual one for the answer, if the owner releases the delivery


class _Task(Struct):
    """One of the agent's tasks, and what the peer has already been told of it."""

    id: str
    status: bytes = b""
    artifacts: list[bytes] = []


class _Run(Struct):
    """What has become of one delivery."""

    delivery_id: str
    started: float
    task: _Task | None = None
    outcome: tuple[State, list[Part]] | None = None
    trouble: str = ""
    """Why there will be no outcome."""
    recovered: bool = False


class _Trouble(Exception):
    """The run ends here. The peer reads the message, so it quotes nothing of the agent's."""


async def find_a2a_agent(web: httpx2.AsyncClient, url: httpx2.URL) -> Client:
    """Read the agent's card. Its URLs count only for their paths: no request goes to another place."""
    base = str(url).removesuffix(AGENT_CARD_WELL_KNOWN_PATH)
    bindings: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
    try:
        with trio.fail_after(limits.HTTP_CONNECT_TIMEOUT):
            card = await A2ACardResolver(web, base).get_agent_card()
        for interface in card.supported_interfaces:
            if interface.protocol_binding in bindings:
                interface.url = str(url.copy_with(raw_path=httpx2.URL(interface.url).raw_path))
        config = ClientConfig(streaming=False, httpx_client=web, supported_protocol_bindings=bindings)
        return ClientFactory(config).create(card)
    except (A2AError, OverLimit, trio.TooSlowError, httpx2.InvalidURL, ValueError) as error:
        raise AttemptFailed(f"the A2A agent's card cannot be used ({_cause(error)})") from None


def _cause(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(cause, httpx2.HTTPStatusError):
        return f"HTTP {cause.response.status_code}"
    if isinstance(error, OverLimit) or type(error) is ValueError:
        return str(error)
    return type(cause or error).__name__


class A2aAgent:
    def __init__(
        self,
        replies: Replies,
        web: httpx2.AsyncClient,
        url: httpx2.URL,
        journal: sqlite3.Connection,
        *,
        timeout: float,
    ) -> None:
        self._replies, self._web, self._url, self._timeout = replies, web, url, timeout
        self._runs = Notes(journal, "runs", _Run)
        self._contexts = Notes(journal, "contexts", str)
        self._asking = Notes(journal, "asking", _Task)

    async def handle(self, delivery: Delivery) -> None:
        if delivery.kind == "failure":
            raise SetAside(f"an answer of the A2A agent was not delivered ({delivery.reason})")
        if delivery.kind not in ("message", "request") or split_label(delivery)[1].answers:
            return  # two A2A agents in one group would answer each other's answers without end
        run = self._runs.get(delivery.stable_id)
        if run is None and is_too_late(delivery):
            return
        recovered = delivery.recovered
        would_run = run is None or (run.trouble and run.delivery_id != delivery.delivery_id)
        unknown = would_run and not delivery.fields.get("retried")  # a retry is the owner's own decision
        if recovered and (unknown or (run and run.trouble and not run.recovered)):
            run = _Run(delivery.delivery_id, time.time(), trouble=_IN_DOUBT, recovered=True)
            self._runs.put(delivery.stable_id, run)
        if run and run.trouble and run.delivery_id != delivery.delivery_id:
            run = None  # the owner has released it, which asks for another run
        if run and run.trouble == _IN_DOUBT:
            raise SetAside(_IN_DOUBT)  # the peer may have its answer, so it is told nothing
        send, run = run is None, run or _Run(delivery.delivery_id, time.time(), recovered=recovered)
        if not (run.outcome or run.trouble):
            try:
                await self._work(delivery, run, send=send)
            except _Trouble as trouble:
                # It may have begun under another id, and only a later one is a release.
                run.trouble, run.delivery_id, run.recovered = str(trouble), delivery.delivery_id, recovered
                self._asking.delete(_task_key(delivery))
            self._runs.put(delivery.stable_id, run)
        try:
            if run.outcome is None:
                raise SetAside(run.trouble)
            await self._post(delivery, *run.outcome)
        except (SetAside, AttemptFailed) as problem:
            with suppress(SetAside):
                notice = run.trouble or "the agent's answer could not be posted"
                await self._post(delivery, "failed", [text_part(f"No answer: {notice}.")], _NOTICE_SLOT)
            raise SetAside(str(problem)) from None

    async def _work(self, delivery: Delivery, run: _Run, *, send: bool) -> None:
        try:
            message = await self._message(delivery) if send else None
        except EndpointError as error:
            raise AttemptFailed(f"a file of the post cannot be read yet ({error.reason})") from None
        except Uncarried as error:
            run.outcome = "rejected", [text_part(f"Not passed to the agent: {error}.")]
            return
        client = await find_a2a_agent(self._web, self._url)
        with trio.move_on_after(max(run.started + self._timeout - time.time(), limits.A2A_POLL_DELAY_MAX)):
            try:
                answer = await self._send(client, delivery, run, message) if message else None
                return await self._conclude(delivery, run, await self._poll(client, delivery, run, answer))
            except (Uncarried, OverLimit) as error:
                raise _Trouble(f"the agent's answer cannot be posted, since {error}") from None
        if run.task:
            with trio.move_on_after(limits.HTTP_CONNECT_TIMEOUT), suppress(Exception):
                await client.cancel_task(a2a.CancelTaskRequest(id=run.task.id))
        raise _Trouble(f"the agent did not finish in {self._timeout:g} s")

    async def _message(self, delivery: Delivery) -> a2a.Message:
        content = split_label(delivery)[0]
        if delivery.kind == "request" and delivery.schema:
            content = [*content, data_part({"schema": delivery.schema})]
        if not content:
            raise Uncarried("the message is empty")
        parts = to_a2a(content, await fetch_files(self._replies.endpoint, content))
        message = a2a.Message(message_id=delivery.stable_id, role=a2a.Role.ROLE_USER, parts=parts)
        message.context_id = self._contexts.get(_context_key(delivery)) or ""
        message.metadata.update({"sharness": {k: v for k, v in delivery.fields.items() if k in _TOLD}})
        return message

    async def _send(
        self, client: Client, delivery: Delivery, run: _Run, message: a2a.Message
    ) -> a2a.Task | a2a.Message | None:
        run.task = self._asking.get(_task_key(delivery))
        request = a2a.SendMessageRequest(message=message)
        if run.task:
            request.message.task_id = run.task.id
            request.message.context_id = ""  # the task implies it
        # The sooner a new task's id is known, the less a crash can cost.
        request.configuration.return_immediately = run.task is None
        request.configuration.history_length = 0
        self._runs.put(delivery.stable_id, run)
        try:
            (response,) = [each async for each in client.send_message(request)]
        except OverLimit:
            raise
        except Exception as error:
            cause = error.__cause__
            status = cause.response.status_code if isinstance(cause, httpx2.HTTPStatusError) else None
            # Over HTTP+JSON, a task that the agent does not know is a 404.
            forgotten = isinstance(error, TaskNotFoundError) or (run.task and status == 404)
            unreached = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            if unreached or (status in _NOT_STARTED and not forgotten):
                self._runs.delete(delivery.stable_id)
                raise AttemptFailed(f"the A2A agent did not take it ({_cause(error)})") from None
            log.warning("the A2A agent failed on a delivery in %s: %s", delivery.address, error)
            if isinstance(error, A2AClientError) and not forgotten:
                return None
            self._contexts.delete(_context_key(delivery))  # which may be what it refuses
            if forgotten:
                raise _Trouble("the agent has forgotten the task, so it must be started again") from None
            raise _Trouble(f"the agent answered with an error ({type(error).__name__})") from None
        return response.task if response.HasField("task") else response.message

    async def _poll(
        self, client: Client, delivery: Delivery, run: _Run, answer: a2a.Task | a2a.Message | None
    ) -> a2a.Task | a2a.Message:
        """Wait until the agent has stopped working."""
        if isinstance(answer, a2a.Task) and run.task is None:
            run.task = _Task(answer.id)
            self._runs.put(delivery.stable_id, run)
        if isinstance(answer, a2a.Message) or (answer and answer.status.state in _STATE_NAMES):
            return answer
        if run.task is None:
            raise _Trouble("the call to the agent was cut off, and it may or may not have done the work")
        delay, warned = limits.A2A_POLL_DELAY, False
        while True:
            try:
                task = await client.get_task(a2a.GetTaskRequest(id=run.task.id, history_length=0))
                # A task that still shows its last question has yet to read the answer to it.
                if task.status.state in _STATE_NAMES and _digest(task.status) != run.task.status:
                    return task
            except TaskNotFoundError:
                raise _Trouble("the agent has forgotten the task, perhaps in a restart") from None
            except A2AError as error:
                if not warned:
                    log.warning("the A2A agent does not say how a task is going (%s)", _cause(error))
                warned = True
            await trio.sleep(delay)
            delay = min(2 * delay, limits.A2A_POLL_DELAY_MAX)

    async def _conclude(self, delivery: Delivery, run: _Run, answer: a2a.Task | a2a.Message) -> None:
        if answer.context_id:
            self._contexts.put(_context_key(delivery), answer.context_id)
        state: State = "completed"
        if isinstance(answer, a2a.Message):
            parts = list(answer.parts)
            content = from_a2a(parts)
        else:
            state, told = _STATE_NAMES[answer.status.state], run.task.artifacts if run.task else []
            new = [artifact for artifact in answer.artifacts if _digest(artifact) not in told]
            content = [part for artifact in new for part in _joined(from_a2a(artifact.parts))]
            content += from_a2a(answer.status.message.parts)
            parts = [part for each in new for part in each.parts] + list(answer.status.message.parts)
        if delivery.kind == "request" and files_in(content):
            raise Uncarried("the answer to a request carries no file")
        await store_files(self._replies.endpoint, parts, self._timeout)
        run.outcome = state, content or [text_part(f"The task is {state}.")]
        if isinstance(answer, a2a.Task) and state in ASKING:
            seen = _Task(answer.id, _digest(answer.status), list(map(_digest, answer.artifacts)))
            self._asking.put(_task_key(delivery), seen)
        else:
            self._asking.delete(_task_key(delivery))

    async def _post(self, delivery: Delivery, state: State, content: list[Part], slot: int = 0) -> None:
        if delivery.kind == "message":
            label = Label(answers=delivery.post_id or "", state=state)
            await self._replies.post(delivery, [*content, label.part()], slot)
        elif state == "completed":
            await self._replies.post(delivery, content)
        else:
            await self._replies.decline(delivery, as_text(content))


def _context_key(delivery: Delivery) -> str:
    """The address comes first, so that whatever a peer claims, it stays within its own conversation."""
    return f"{delivery.address} {split_label(delivery)[1].context or delivery.thread or ''}"


def _task_key(delivery: Delivery) -> str:
    """A peer that names no task goes on with the one that last asked it for input."""
    task = delivery.stable_id if delivery.kind == "request" else split_label(delivery)[1].task
    return f"{delivery.sender} {task} {_context_key(delivery)}"


def _digest(value: a2a.TaskStatus | a2a.Artifact) -> bytes:
    return sha256(value.SerializeToString(deterministic=True)).digest()


def _joined(content: list[Part]) -> list[Part]:
    """An artifact that was streamed has a text part for every few words."""
    joined: list[Part] = []
    for part in content:
        if joined and part["type"] == joined[-1]["type"] == "text":
            joined[-1]["text"] += part["text"]
        else:
            joined.append(part)
    return joined
