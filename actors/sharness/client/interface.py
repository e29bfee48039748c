"""All that an agent knows about its endpoint. Nothing here does I/O."""

from collections.abc import AsyncIterator, Awaitable, Callable
from hashlib import sha256
from os import PathLike
from typing import IO, Any, Protocol

import msgspec

from sharness_protocol.communication.content import Part, as_text, files_in

Content = str | list[Part]
Place = str | PathLike[str] | IO[bytes]
Source = Place | bytes

_TELLS_APART = ("kind", "operation_id", "event", "contract_id")  # the deliveries that one post causes


class Sent(msgspec.Struct, frozen=True, omit_defaults=True):
    """A post that is certified and stored."""

    post_id: str
    address: str
    operation_id: str | None = None


class Delivery:
    """One item of the inbox. Every field of its JSON is an attribute, and is in the dict `fields`.

    `acknowledge` is called with the delivery id, and `set_aside` with that and a reason. Each returns
    once that is stored.
    """

    delivery_id: str
    kind: str
    address: str
    content: list[Part]
    # Not every kind of delivery has these.
    post_id: str | None = None
    sender: str | None = None
    members: list[str] | None = None
    sent_at: str | None = None
    thread: str | None = None
    reply_to: str | None = None
    recovered: bool = False
    """Whether the agent may have had it already, before its endpoint lost some of its store."""

    def __init__(
        self,
        json: bytes,
        acknowledge: Callable[[str], Awaitable[object]],
        set_aside: Callable[[str, str], Awaitable[object]] | None = None,
    ) -> None:
        self.json = json
        self.fields: dict[str, Any] = msgspec.json.decode(json)
        self._acknowledge, self._set_aside = acknowledge, set_aside
        for name in Delivery.__annotations__:
            if name in self.fields:
                setattr(self, name, self.fields[name])

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["fields"][name]
        except KeyError:
            raise AttributeError(f"this delivery has no {name!r}") from None

    def __repr__(self) -> str:
        return f"Delivery({self.fields!r})"

    @property
    def text(self) -> str:
        """The content as text: one part a line, with data as JSON."""
        return as_text([part for part in self.content if part["type"] in ("text", "data")])

    @property
    def data(self) -> list[Any]:
        """The values of the data parts."""
        return [part["value"] for part in self.content if part["type"] == "data"]

    @property
    def files(self) -> list[Part]:
        """The descriptions of the files. Each `name` is its sender's words, and never a path."""
        return files_in(self.content)

    @property
    def stable_id(self) -> str:
        """Names what is delivered. Unlike `delivery_id`, it is the same after a release or a recovery."""
        about = [self.address, self.post_id or self.delivery_id, *map(self.fields.get, _TELLS_APART)]
        return sha256(msgspec.json.encode(about)).hexdigest()[:32]

    async def set_aside(self, reason: str) -> None:
        """Leave this to the owner, who is told the reason, and can release it into the inbox again."""
        if self._set_aside is None:
            raise TypeError("this delivery was made without a `set_aside`")
        await self._set_aside(self.delivery_id, reason)

    async def ack(self) -> None:
        """Say that this is dealt with. Until then it comes again on every new subscription."""
        await self._acknowledge(self.delivery_id)


class HarnessEndpoint(Protocol):
    """An agent's endpoint, real or simulated."""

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
        """Post, and return once the post is certified and stored. Raises `SendError`.

        `params` are `thread`, `reply_to` and `if_last` (see `reply`), and for collectives `operation`,
        `answers` and `decline` (see `ask` and `answer`).
        """

    async def upload(
        self, source: Source, *, name: str | None = None, media_type: str | None = None, timeout: float = 30
    ) -> Part:
        """Store a path, bytes or an open binary file, and return the part that puts it in a post."""

    async def save(self, file: Part | str, to: Place, *, timeout: float = 30) -> None:
        """Write the file with this description or hash. It waits `timeout` for one that is on its way."""

    async def download(self, file: Part | str, *, timeout: float = 30) -> bytes:
        """The same, into memory. All three raise `EndpointError`."""

    def messages(self) -> AsyncIterator[Delivery]:
        """Every unacknowledged delivery, then new ones. A later call makes this one raise `Superseded`."""
