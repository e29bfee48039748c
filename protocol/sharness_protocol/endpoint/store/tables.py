"""Every table of an endpoint's store, with its key and its codec. No key is spelt anywhere else."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ...communication.agreement import Ballot
from ...communication.records import CertifiedRecord, Contradiction, Statement
from ...core.encoding import Codec, encode, ordinal
from ...core.io import Io
from ...core.node import Rows
from ...firewall.loops import Exchange
from ...identity.cards import Card
from ...identity.profiles import Profile
from ...identity.successions import Succession
from ...norms.collectives import Operation
from ...norms.ledger import Contracts
from ..api import Decision, Held
from . import rows as r

V = TypeVar("V")


class Table(Generic[V]):
    """A row's key is `prefix`, the id of its `conversation` if it has one, `part`, and its own `name`."""

    def __init__(
        self, prefix: bytes, decode: Callable[[bytes], V], encode: Callable[[V], bytes], part: bytes = b""
    ) -> None:
        self.prefix, self.decode, self.encode, self._part = prefix, decode, encode, part

    def key(self, name: bytes | str = b"", conversation: bytes = b"") -> bytes:
        return self.prefix + conversation + self._part + (name.encode() if isinstance(name, str) else name)

    def put(self, io: Io, value: V, name: bytes | str = b"", conversation: bytes = b"") -> None:
        io.put(self.key(name, conversation), self.encode(value))

    def get(self, rows: Rows, name: bytes | str = b"", conversation: bytes = b"") -> V | None:
        row = rows.get(self.key(name, conversation))
        return None if row is None else self.decode(row)

    def all(self, rows: Rows, conversation: bytes = b"") -> dict[bytes, V]:
        """Those of `rows` that are this table's, by name."""
        start = self.key(b"", conversation)
        return {key[len(start) :]: self.decode(row) for key, row in rows.items() if key.startswith(start)}


def _table(prefix: bytes, kind: type[V], part: bytes = b"") -> Table[V]:
    return Table(prefix, Codec[V](kind).decode, encode, part)


# One row each
SELF = _table(b"self", Card)
LAST_DELIVERY: Table[int] = Table(b"last-delivery", int.from_bytes, ordinal)
LAST_DECISION: Table[int] = Table(b"last-decision", int.from_bytes, ordinal)
LOST: Table[str] = Table(
    b"lost", bytes.decode, str.encode
)  # the cause of a Loss, for the next boot to declare
LOSS = _table(b"loss", r.Loss)
LIFE: Table[int] = Table(b"life", int.from_bytes, ordinal)
BOOKMARK = _table(b"bookmark", r.Bookmark)
APPLIED: Table[bytes] = Table(b"applied", bytes, bytes)  # empty; it has asked for its first card
PROFILE = _table(b"profile", Profile)
SINGLE_ROWS = PROFILE, SELF, LAST_DELIVERY, LAST_DECISION, LOST, LOSS, LIFE, BOOKMARK, APPLIED

# Each is followed by what names its rows
CARDS = _table(b"card/", Card)  # agent
RECEIPTS = _table(b"key/", r.Receipt)  # the key that the agent gave its send
FOUND_SENDS = _table(b"found/", r.Receipt)  # the end of the salt of an own post that was recovered
SUCCESSIONS = _table(b"succession/", Succession)  # agent/generation
ACCEPTED: Table[bytes] = Table(b"accepted/", bytes, bytes)  # agent; the id of the replaced key's card
UPGRADED: Table[bytes] = Table(
    b"upgraded/", bytes, bytes
)  # agent; empty: it runs more than the first release
FILES = _table(b"file/", r.Blob)  # SHA-256
USES = _table(b"use/", r.Use)  # conversation, SHA-256
CHUNKS: Table[bytes] = Table(b"chunk/", bytes, bytes)  # blob id, number
UPLOADS: Table[int] = Table(b"upload/", int.from_bytes, ordinal)  # blob id; its size so far
UNAPPROVED = _table(b"unapproved/", r.Unapproved)  # post id
GATHERS = _table(b"gather/", r.Gather)  # operation id
INBOX: Table[bytes] = Table(b"inbox/", bytes, bytes)  # delivery id; the very JSON that the agent gets
HELD = _table(b"held/", Held)  # held id
DECISIONS = _table(b"decision/", Decision)  # number
SUMMARIES = _table(b"summary/", r.Summary)  # address
DROPPED: Table[bytes] = Table(b"dropped/", bytes, bytes)  # post id; empty: it will never reach the agent
FORKS: Table[str] = Table(b"fork/", bytes.decode, str.encode)  # address; who holds another history
TRIPPED: Table[str] = Table(b"tripped/", bytes.decode, str.encode)  # address; the loop breaker's rule
CREDENTIALS: Table[bytes] = Table(b"credential/", bytes, bytes)  # issuer/holder/claim; empty

# For each conversation
BUSY: Table[bytes] = Table(b"busy/", bytes, bytes)  # empty; it has unfinished work, so boot loads it
UNFINISHED: Table[str] = Table(b"unfinished/", bytes.decode, str.encode)  # who proposed its open GENESIS
RECORDS = _table(b"record/", CertifiedRecord)  # height
MARKS = _table(b"post/", r.Mark)  # see `mark_name`
EVIDENCE = _table(b"evidence/", Contradiction)  # agent

# All that a loaded conversation needs sits under one prefix, so that one scan reads it
LIVE = b"live/"
CHARTER = _table(LIVE, r.Charter, b"charter")
HEAD = _table(LIVE, r.Summary, b"head")
OUTBOX = _table(LIVE, r.StoredPost, b"outbox/")  # number
OFFERED = _table(LIVE, r.Offered, b"offered")
CHAIN = _table(LIVE, r.Chained, b"chain/")  # height
SPENT = _table(LIVE, r.Spent, b"spent")
SPENT_BY_PEER = _table(LIVE, r.Spent, b"peer-spent")
BALLOT = _table(LIVE, Ballot, b"ballot")
BODIES = _table(LIVE, r.StoredBody, b"body/")  # record hash
RECOVERY = _table(LIVE, r.Recovering, b"recovery")
REPLAY = _table(LIVE, r.Replaying, b"replay")
FORGOTTEN = _table(LIVE, r.Forgotten, b"forgotten")
OLDEST_CARDS = _table(LIVE, dict[str, bytes], b"oldest-cards")
INVITED_AT = _table(LIVE, float, b"invited-at")
JUDGED: Table[int] = _table(LIVE, int, b"judged/")  # post id; in what order its Mark was made
REFUSALS = _table(LIVE, list[Statement], b"refusals")
OPERATIONS = _table(LIVE, Operation, b"operation/")  # operation id
SECRETS = _table(LIVE, r.Secret, b"secret/")  # operation id
CONTRACTS = _table(LIVE, Contracts, b"contracts")
THREAD_CONTRACTS = _table(LIVE, Contracts, b"thread/")  # label
EXCHANGE = _table(LIVE, Exchange, b"exchange")
UNSCREENED = _table(LIVE, r.Unscreened, b"screening/")  # delivery id

READ_AT_BOOT = (
    TRIPPED,
    FORKS,
    GATHERS,
    UNAPPROVED,
    UNFINISHED,
    BUSY,
    SUCCESSIONS,
    ACCEPTED,
    UPGRADED,
    FILES,
    USES,
    UPLOADS,
)

NO_CONVERSATION = bytes(32)
"""Takes a conversation's place for deliveries that come from none: gathers' results, and failures."""


def mark_name(conversation: bytes, post_id: str) -> bytes:
    """There is a Mark for every post, so its key has only half of the conversation's id."""
    return conversation[:16] + bytes.fromhex(post_id)
