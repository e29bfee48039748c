"""Agents for campaigns. They are callbacks, not tasks, which makes a run several times faster."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import msgspec

from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from ..engine.host import INTERRUPTED
from ..engine.model import SystemModel


class Client:
    """Sends as the real client does, repeating a key after a Crash, and reads its inbox carelessly."""

    def __init__(self, model: SystemModel, name: str) -> None:
        self.name, self._model, self._host = name, model, model.host(name)
        self.unfinished: dict[str, api.SendPost] = {}
        """By key: the sends that have not yet ended, certified or failed."""
        self.on_delivery: Callable[[dict[str, Any]], object] = lambda _: None
        self._random = Random(f"{model.seed}/{name}")
        self._seen: set[str] = set()
        self._reading = self._more = False
        self._host.on_deliver = self._host.on_restart = self._read

    def plan(self, at: float, send: api.SendPost) -> None:
        if self._model.includes(f"{self.name} sends {send.key}"):
            self._model.schedule(f"send {self.name} {send.key}", self.name, at, partial(self.send, send))

    def send(self, send: api.SendPost) -> None:
        assert send.key is not None
        self.unfinished[send.key] = send
        self._host.request(send, partial(self._sent, send))

    def ask(self, body: object, then: Callable[[Any], object] = lambda _: None) -> None:
        """Make any other Request, again if the endpoint crashes first."""
        self._host.request(
            body, lambda result: self.ask(body, then) if result is INTERRUPTED else then(result)
        )

    def start_afresh(self) -> None:
        """The agent was lost with its endpoint, and asks for nothing again."""
        self._host.drop_requests()
        self._reading = self._more = False

    def _sent(self, send: api.SendPost, result: object) -> None:
        assert send.key is not None
        reason = result.reason if isinstance(result, Failure) else "certified"
        if result is INTERRUPTED:
            self.send(send)
        elif reason == "pending":
            self._model.count("send_pending")
            self._model.schedule(f"ask again {self.name} {send.key}", self.name, 5, partial(self.send, send))
        else:
            del self.unfinished[send.key]
            self._model.count(f"send_{reason}")
            self._model.record(self.name, f"{send.key} to {send.to}: {reason}")

    def _read(self, _: object = None) -> None:
        self._more = self._reading
        if not self._reading:
            self._reading = True
            self.ask(api.ReadInbox(), self._got)

    def _got(self, page: api.InboxPage) -> None:
        handled = []
        for fields in map(msgspec.json.decode, page.deliveries):
            id = fields["delivery_id"]
            if id in self._seen:
                self._model.count("delivery_replayed")
            else:
                self._seen.add(id)
                self.on_delivery(fields)
            if self._random.random() < 0.7:
                handled.append(id)
        if handled:
            self.ask(api.Acknowledge(handled))
        self._reading = False
        if self._more:
            self._read()
