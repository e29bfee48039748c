"""The gateway's tasks. Each message of a local A2A client is a post, and the peer's answer ends the wait."""

import sqlite3
import time
from collections.abc import Iterator
from functools import partial
from uuid import NAMESPACE_URL, uuid4, uuid5

import trio
from a2a import types as a2a
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from msgspec import Struct

from sharness_protocol.communication.content import Part, parse_content
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..client import Delivery, HarnessEndpoint, SendError, SetAside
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
from .replies import until_taken


class _Record(Struct):
    id: str
    address: str
    encoded: bytes
    """The A2A task."""
    asked_at: float | None = None
    """When the peer was asked, while its answer is awaited."""
    unsent: list[Part] | None = None
    """The question, until it is known to be certified."""
    post_id: str = ""

    def task(self) -> a2a.Task:
        return a2a.Task.FromString(self.encoded)


class GatewayTasks:
    def __init__(
        self, endpoint: HarnessEndpoint, journal: sqlite3.Connection, nursery: trio.Nursery, *, timeout: float
    ) -> None:
        self._endpoint, self._nursery, self._timeout = endpoint, nursery, timeout
        self._journal, self._records = journal, Notes(journal, "tasks", _Record)
        self._answered = Notes(journal, "answers", str)
        """The task that took each delivery. One that comes again must not answer another task."""
        self._changed = trio.Event()
        self._open: dict[str, _Record] = {}
        """Those that wait for the peer, oldest first."""
        waiting = [record for record in self._records.newest_first() if record.asked_at]
        for record in sorted(waiting, key=lambda record: record.asked_at or 0):
            self._await_peer(record)

    def get(self, address: str, id: str) -> a2a.Task:
        return self._find(address, id).task()

    def newest_first(self, address: str) -> Iterator[a2a.Task]:
        return (record.task() for record in self._records.newest_first() if record.address == address)

    async def settled(self, id: str) -> None:
        while id in self._open:
            await self._changed.wait()

    async def submit(self, address: str, message: a2a.Message) -> str:
        """Returns the task's id. A message that was submitted before is not posted again."""
        try:
            await store_files(self._endpoint, message.parts)
        except Uncarried as error:
            raise InvalidParamsError(str(error)) from None
        if max(len(message.message_id), len(message.context_id)) > limits.A2A_ID_LENGTH:
            raise InvalidParamsError(f"an id has at most {limits.A2A_ID_LENGTH} characters")
        id = message.task_id or str(uuid5(NAMESPACE_URL, f"{address}/{message.message_id}"))
        if message.task_id or self._records.get(id):
            record = self._find(address, id)
        else:
            new = a2a.Task(id=id, context_id=message.context_id or str(uuid4()))
            record = _Record(id, address, new.SerializeToString())
        task = record.task()
        if message.context_id not in ("", task.context_id):
            raise InvalidParamsError("that contextId is not the task's: leave it out, or use a new messageId")
        for earlier in task.history:
            if earlier.message_id == message.message_id:
                if earlier.parts != message.parts:
                    raise InvalidParamsError("that messageId was used for other content: use a new one")
                return id
        if task.history and task.status.state not in [STATES[state] for state in ASKING]:
            raise UnsupportedOperationError("this task does not wait for input: leave out the taskId")
        if len(self._open) >= limits.A2A_OPEN_TASKS:
            raise InternalError(f"{len(self._open)} tasks wait for peers: cancel some, or try again later")
        record.unsent, record.post_id, record.asked_at = _content(message, task), "", time.time()
        task.history.append(message)
        task.history[-1].task_id, task.history[-1].context_id = id, task.context_id
        self._save(record, task, a2a.TaskState.TASK_STATE_SUBMITTED)
        self._await_peer(record)
        return id

    def cancel(self, address: str, id: str) -> None:
        record = self._find(address, id)
        if id not in self._open and record.task().status.state not in [STATES[state] for state in ASKING]:
            raise TaskNotCancelableError
        self._end(record, "canceled", "The gateway no longer waits. A post cannot be taken back.")

    async def handle(self, delivery: Delivery) -> None:
        """Give a delivery to the task that waits for it, or else to the owner."""
        while any(not record.post_id for record in self._waiting_at(delivery.address)):
            await self._changed.wait()  # an answer can overtake the id of the post that it answers
        content, label = split_label(delivery)
        if delivery.kind == "failure":
            about = delivery.post_id
        elif delivery.kind == "message" and not label.task:
            about = label.answers or delivery.reply_to
        else:
            raise SetAside(f"the A2A gateway takes only answers, and this {delivery.kind} is not one")
        if self._answered.get(delivery.stable_id):
            return
        record = await self._asker(delivery, about)
        if record is None:
            raise SetAside("no task of the A2A gateway waits for this")
        if delivery.kind == "failure":
            return self._end(record, "failed", delivery.text)
        try:
            parts = to_a2a(content, await fetch_files(self._endpoint, content))
        except Uncarried as error:
            if record.id in self._open:
                self._end(record, "failed", f"The answer is with your owner, since {error}.")
            raise SetAside(str(error)) from None
        if record.id not in self._open:
            raise SetAside("its task of the A2A gateway ended while its files were read")
        with self._journal:
            self._journal.execute("BEGIN")
            self._answered.put(delivery.stable_id, record.id)
            self._settle(record, label.state, parts, delivery.post_id or "")

    async def _asker(self, delivery: Delivery, about: str | None) -> _Record | None:
        """The task whose post a delivery is `about`. Else the oldest whose post the peer can have read."""
        if about:
            return next((each for each in self._waiting_at(delivery.address) if each.post_id == about), None)
        if delivery.recovered:
            return None
        for record in list(self._waiting_at(delivery.address)):
            if record.unsent:  # it may still wait, as for the owner's approval
                await self._post(record, record.unsent)
            if record.id in self._open and not record.unsent:
                return record
        return None

    def _find(self, address: str, id: str) -> _Record:
        record = self._open.get(id) or self._records.get(id)
        if record is None or record.address != address:
            raise TaskNotFoundError
        return record

    def _waiting_at(self, address: str) -> Iterator[_Record]:
        return (record for record in self._open.values() if record.address == address)

    def _await_peer(self, record: _Record) -> None:
        self._open[record.id] = record
        self._nursery.start_soon(self._see_through, record, record.asked_at or 0)

    async def _see_through(self, record: _Record, asked_at: float) -> None:
        """Post the last message, and fail the task if the peer does not answer that in time."""
        left = asked_at + self._timeout - time.time()
        # After a restart, the answer may already be in the inbox.
        with trio.move_on_after(max(left, min(self._timeout, limits.CLIENT_ANSWER_GRACE))):
            if record.unsent:
                await self._post(record, record.unsent)
            while record.asked_at == asked_at:
                await self._changed.wait()
            return
        if record.asked_at == asked_at:
            self._end(record, "failed", f"{record.address} did not answer in {self._timeout:g} s.")

    async def _post(self, record: _Record, content: list[Part]) -> None:
        send = partial(
            self._endpoint.send,
            key=f"a2a/{record.id}/{len(record.task().history)}",
            timeout=limits.ASK_SEND_TIMEOUT,
            # A post that is held up must not go out long after its task has failed.
            expires_in=min(max(self._timeout, limits.CLIENT_ANSWER_GRACE), limits.EXPIRES_IN),
        )
        try:
            # `pending` tells the post's id as well as success does, and a later failure is a delivery.
            post_id, unsent = (await until_taken(lambda: send(record.address, content))).post_id, None
        except SendError as error:
            if error.reason != "pending" or error.post_id is None:
                if record.unsent is content:
                    self._end(
                        record,
                        "failed" if record.post_id else "rejected",
                        f"Not posted ({error.reason}): {error}.",
                    )
                return
            post_id, unsent = error.post_id, content
        if record.unsent is content:  # or the task has moved on meanwhile
            record.unsent, record.post_id = unsent, post_id
            self._save(record, record.task(), a2a.TaskState.TASK_STATE_WORKING)

    def _end(self, record: _Record, state: State, why: str) -> None:
        self._settle(record, state, [a2a.Part(text=why)], str(uuid4()))

    def _settle(self, record: _Record, state: State, parts: list[a2a.Part], id: str) -> None:
        task, message = record.task(), None
        if state == "completed":
            task.artifacts.add(artifact_id=id, parts=parts)
        else:
            role = a2a.Role.ROLE_AGENT
            message = a2a.Message(
                message_id=id, task_id=task.id, context_id=task.context_id, role=role, parts=parts
            )
            task.history.append(message)
        record.asked_at = record.unsent = None
        self._save(record, task, STATES[state], message)
        self._open.pop(record.id, None)

    def _save(
        self, record: _Record, task: a2a.Task, state: a2a.TaskState, message: a2a.Message | None = None
    ) -> None:
        task.status.CopyFrom(a2a.TaskStatus(state=state, message=message))
        task.status.timestamp.GetCurrentTime()
        task.metadata.update({"sharness": {"address": record.address, "post_id": record.post_id}})
        record.encoded = task.SerializeToString()
        self._records.put(record.id, record)
        self._changed.set()
        self._changed = trio.Event()


def _content(message: a2a.Message, task: a2a.Task) -> list[Part]:
    try:
        if not (content := from_a2a(message.parts)):
            raise InvalidParamsError("the message is empty")
        # What the SDK takes as JSON, it may be too deep to read back.
        to_a2a([part for part in content if part["type"] == "data"], {})
        return parse_content([*content, Label(task=task.id, context=task.context_id).part()])
    except Uncarried as error:
        raise ContentTypeNotSupportedError(str(error)) from None
    except Failure as failure:
        raise InvalidParamsError(failure.message) from None
