"""What a conversation tells the switchboard."""

from typing import Any, Literal

from msgspec import Struct

from ...communication.records import OpenPost
from ...norms.collectives import Outcome
from ...norms.ledger import Happening
from ..store.rows import Receipt


class Committed(Struct, frozen=True):
    """A post joined the history. `happenings` is what it meant, and `contract` what is in force after it."""

    post: OpenPost
    happenings: list[Happening]
    contract: dict[str, Any] | None
    seen: Literal["no", "perhaps", "yes"] = "no"
    """Whether the agent has had it before, as it may have after a loss."""


class OwnPostFound(Struct, frozen=True):
    """A post in this agent's name joined the history, and was not in its outbox."""

    post: OpenPost
    is_news: bool


class PostCertified(Struct, frozen=True):
    """A post left the outbox for the history."""

    post: OpenPost
    receipt: Receipt | None
    earlier: OpenPost | None = None
    """What stands for it there, if the same send was made before a loss."""


class PostFailed(Struct, frozen=True):
    """A post left the outbox, and will never be in the history."""

    post: OpenPost
    receipt: Receipt | None
    reason: str
    message: str
    blames_clock: bool = False
    missed: tuple[str, ...] = ()


class AnswerStaged(Struct, frozen=True):
    """In a pair, nothing else can take this answer's place any more, and its author may have committed it."""

    post: OpenPost
    operation: str
    outcome: Outcome


Output = AnswerStaged | Committed | OwnPostFound | PostCertified | PostFailed
