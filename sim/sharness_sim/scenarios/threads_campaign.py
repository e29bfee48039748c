"""Members race to reply in threads and send each other files, under the faults of the other campaigns."""

from functools import partial
from typing import Any

from sharness_protocol.communication.content import file_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.identity.addresses import format_address

from ..checkers.routing import PLAINTEXT
from ..checkers.threads_hold import ThreadsHold
from ..engine.model import SystemModel
from .campaign import FAULTS_UNTIL, Campaign
from .tricks import expect
from .workload import Client

_THREADS = (None, "deal one", "deal two")


def _race(model: SystemModel, client: Client, fields: dict[str, Any]) -> None:
    """Whoever is given a question tries to be the one that answers it."""
    key = fields["content"][0].get("text", "").partition(" ")[0]
    if fields["kind"] == "message" and key.startswith("q"):
        reply, id = f"r-{key}-{client.name}", fields["post_id"]
        send = api.SendPost(
            fields["address"],
            f"{reply} {PLAINTEXT}",
            reply,
            thread=fields.get("thread"),
            reply_to=id,
            if_last=id,
        )
        if model.includes(f"{client.name} sends {reply}"):
            client.send(send)


def _send_file(client: Client, to: str, key: str, data: bytes, thread: str | None) -> None:
    def put(start: int, upload: bytes | None) -> None:
        end = start + limits.FILE_CHUNK_BYTES
        client.ask(api.PutFile(data[start:end], end >= len(data), upload), partial(stored, end))

    def stored(end: int, result: api.Uploaded | Failure) -> None:
        if isinstance(result, Failure):  # the endpoint has restarted
            put(0, None)
        elif result.sha256 is None:
            put(end, result.upload)
        else:
            content = [
                text_part(f"{key} {PLAINTEXT}"),
                file_part("a.bin", "text/plain", len(data), result.sha256),
            ]
            client.send(api.SendPost(to, content, key, thread=thread))

    put(0, None)


def setup(model: SystemModel) -> None:
    random = model.random
    size = random.choice((2, 2, 3, 4, 4, 4, 5))
    campaign = Campaign(model, size, registered=True)
    campaign.unrest()
    model.declare(ThreadsHold(model, campaign.checkers.histories, campaign.checkers.deliveries))
    for client in campaign.clients.values():
        client.on_delivery = partial(_race, model, client)
    for number in range(random.randint(2, 6)):
        client, thread = campaign.clients[random.choice(campaign.names)], random.choice(_THREADS)
        to, at = (
            format_address(campaign.names, client.name),
            random.choice((0.5, 0.5, random.uniform(1, FAULTS_UNTIL))),
        )
        if number % 3 != 1:
            client.plan(at, api.SendPost(to, f"q{number} {PLAINTEXT}", f"q{number}", thread=thread))
        elif model.includes(f"{client.name} sends f{number}"):
            length = random.choice((0, 100, limits.FILE_CHUNK_BYTES, 2 * limits.FILE_CHUNK_BYTES + 1))
            length = min(length, 20_000) if campaign.links == "narrow" else length
            data = (f"{PLAINTEXT} {random.randrange(2)}".encode() * length)[:length]
            model.schedule(
                f"file {number}", client.name, at, partial(_send_file, client, to, f"f{number}", data, thread)
            )
    expect(model, "post_stale", "send_stale", "file_received")
