"""Exporting proofs from an endpoint's store, beside the running endpoint or without it."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain

from msgspec import Struct

from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.records import Post, open_post
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.identity.addresses import format_address, parse_address
from sharness_protocol.identity.successions import Succession
from sharness_protocol.institutions.layout import too_large
from sharness_protocol.institutions.proofs import Excerpt, write_contradiction, write_history

from ..runtime.sqlite import StoreReader
from .threads import in_thread

_POST_ID_DIGITS = 40


class ExportedProof(Struct, frozen=True):
    proof: bytes
    """The file: indented JSON."""
    posts: int
    """How many posts it shows."""
    withheld: dict[str, str]
    """For the owner alone: the ids of selected posts that were left out, and the rule that said so."""
    forgotten: int = 0
    """How many selected posts were left out because they are forgotten."""


class ExportedContradiction(Struct, frozen=True):
    address: str
    signer: str
    proof: bytes


def export_proof(
    reader: StoreReader,
    me: str,
    address: str,
    *,
    registry_key: bytes,
    post_ids: Collection[str] = (),
    first: int | None = None,
    last: int | None = None,
    thread: str = "",
    withhold: Callable[[Post], str | None] = lambda post: None,
) -> ExportedProof:
    """The proof of some posts, of the heights `first` to `last`, of a `thread`, or else of everything.

    `withhold` gives the rule, if any, that keeps a post out. A post that was asked for by its id is
    never dropped quietly: the export fails as `blocked`. Raises `Failure`.
    """
    members = parse_address(address, me)
    address, conversation = format_address(members, me), conversation_id(registry_key, members)
    model = ReadModel(reader)
    if (summary := model.summary(address)) is None:
        raise Failure("unknown_conversation", f"agent:{me} has no history with {address}")
    head = summary.records - 1
    wanted = {post_id.strip().lower() for post_id in post_ids}
    if wanted and (first is not None or last is not None):
        raise Failure("invalid_range", "select either posts or a range of heights, not both")
    if wanted and thread:
        raise Failure("invalid_range", "select either posts or a thread, not both")
    belongs = in_thread(model, conversation, thread)
    first, last = first or 0, head if last is None else min(last, head)
    if not 0 <= first <= last:
        raise Failure("invalid_range", f"the range is empty: {address} has the heights 0 to {head}")
    if wanted:
        heights = {_height_of(model, conversation, post_id, address) for post_id in sorted(wanted)}
        spans = [(height, height) for height in sorted(heights | {0})]
    else:
        spans = [(0, 0), (max(first, 1), last)]

    excerpts, withheld, size, forgotten = [], {}, 0, 0
    for certified in chain.from_iterable(model.records(conversation, *span) for span in spans):
        signed, shown = certified.signed, []
        if not (wanted or signed.posts) and signed.record.height >= first:
            forgotten += len(signed.record.posts)
        for post in map(open_post, signed.posts):
            if not (post.id in wanted if wanted else signed.record.height >= first and belongs(post.raw)):
                continue
            if (rule := withhold(post.post)) is None:
                shown.append(post)
            elif wanted:
                raise Failure("blocked", f"your policy keeps post {post.id} out of proofs ({rule})")
            else:
                withheld[post.id] = rule
        # Less than the file will take, so an endless history is refused before it fills the memory.
        signatures = len(certified.action.signatures) + len(certified.durability.signatures)
        size += sum(len(post.raw) for post in shown) + 64 * len(signed.record.posts) + 128 * signatures
        if size > limits.PROOF_BYTES:
            raise too_large()
        excerpts.append(
            Excerpt(signed.record, signed.signature, certified.action, certified.durability, tuple(shown))
        )
    count = sum(len(excerpt.posts) for excerpt in excerpts)
    if thread and not (count or withheld):
        raise Failure("unknown_post", f"no post of the selected history with {address} is in that thread")
    proof = write_history(registry_key, excerpts, _successions(model, members))
    return ExportedProof(proof, count, withheld, forgotten)


def _successions(model: ReadModel, names: Iterable[str]) -> list[Succession]:
    return [succession for name in names for succession in model.successions(name)]


def _height_of(model: ReadModel, conversation: bytes, post_id: str, address: str) -> int:
    if len(post_id) != _POST_ID_DIGITS or post_id.strip("0123456789abcdef"):
        problem = f"{post_id[:80]!a} is not a post id, which has {_POST_ID_DIGITS} hexadecimal digits"
        raise Failure("unknown_post", problem)
    if (height := model.height_of(conversation, post_id)) is None:
        raise Failure("unknown_post", f"the history with {address} has no post {post_id}")
    if (certified := model.record(conversation, height)) and not certified.signed.posts:
        raise Failure("unknown_post", f"post {post_id} has been forgotten here: another member can prove it")
    return height


def export_contradictions(
    reader: StoreReader, me: str, address: str | None = None, *, registry_key: bytes
) -> list[ExportedContradiction]:
    """A proof for each member caught contradicting itself, at `address` or anywhere. None shows a post."""
    only = b"" if address is None else conversation_id(registry_key, parse_address(address, me))
    exported, model = [], ReadModel(reader)
    for cards, contradiction in model.contradictions(only):
        where = format_address((card.name for card in cards), me)
        proof = write_contradiction(
            registry_key, cards, contradiction, model.successions(contradiction.first.signer)
        )
        exported.append(ExportedContradiction(where, contradiction.first.signer, proof))
    return exported
