"""The HarnessEndpoint that a simulated agent holds. It behaves as the real client does."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from sharness.client import Content, Delivery, SendError, Sent, Superseded
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from .engine.host import INTERRUPTED, Host
from .engine.model import SystemModel
from .engine.resources import current_life
from .handlers import watch_handlers
from .logs import divert_logs
from .simulated_files import SimulatedFiles


async def ask(host: Host, body: object) -> Any:
    """Make a Request of an Endpoint, and again if a Crash interrupts it. Raises `SendError`."""
    results: list[Any] = []
    done = current_life("an endpoint").new_event()

    def finish(result: object) -> None:
        if result is INTERRUPTED:
            host.request(body, finish)
        else:
            results.append(result)
            done.set()

    host.request(body, finish)
    await done.wait()
    if isinstance(failure := results[0], Failure):
        raise SendError(failure.reason, failure.message, failure.details)
    return results[0]


class SimulatedEndpoint(SimulatedFiles):
    def __init__(self, model: SystemModel, name: str) -> None:
        divert_logs()
        watch_handlers()
        host, lane = model.host(name), f"{name}-agent"
        new_event = current_life("an endpoint").new_event
        news = [new_event()]
        subscription = [0]

        def wake(_: object = None) -> None:
            news[0].set()
            news[0] = new_event()

        async def acknowledge(id: str) -> None:
            await ask(host, api.Acknowledge([id]))

        async def set_aside(id: str, reason: str) -> None:
            await ask(host, api.SetAside(id, reason))

        async def send(params: dict[str, Any]) -> Sent:
            model.counters["sends"] += 1
            params["key"] = params["key"] or f"simulated/{model.counters['sends']}"
            try:
                sent: api.Sent = await ask(host, msgspec.convert(params, api.SendPost))
            except msgspec.ValidationError as error:
                raise SendError("invalid_request", str(error)) from None
            model.record(lane, f"sent to {sent.address}: {str(params['content'])[:200]}")
            return Sent(sent.post_id, sent.address, sent.operation_id)

        async def messages() -> AsyncIterator[Delivery]:
            subscription[0] += 1
            mine, cursor = subscription[0], None
            wake()
            while mine == subscription[0]:
                changed = news[0]
                page: api.InboxPage = await ask(host, api.ReadInbox(cursor))
                cursor = page.cursor
                for encoded in page.deliveries:
                    if mine == subscription[0]:
                        delivery = Delivery(encoded, acknowledge, set_aside)
                        model.record(
                            lane, f"got a {delivery.kind} at {delivery.address}: {delivery.text[:200]}"
                        )
                        yield delivery
                if not page.deliveries:
                    await changed.wait()
            raise Superseded

        # Closures, not fields: an agent has no attribute through which to reach the model or its faults.
        host.on_deliver = host.on_restart = wake
        self._send, self._messages = send, messages
        super().__init__(lambda body: ask(host, body))

    async def send(
        self,
        to: str,
        content: Content,
        *,
        key: str | None = None,
        timeout: float = 30,
        expires_in: float | None = None,
        **params: Any,
    ) -> Sent:
        return await self._send(
            {"to": to, "content": content, "key": key, "timeout": timeout, "expires_in": expires_in, **params}
        )

    def messages(self) -> AsyncIterator[Delivery]:
        return self._messages()
