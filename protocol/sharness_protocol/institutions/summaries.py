"""Reports as JSON values: what commands print, tools return, and an auditor finds."""

from collections.abc import Iterable

import msgspec

from ..communication.content import timestamp
from ..identity.successions import Succession
from .key_changes import statement_signers
from .layout import Json, card_ids, place_json
from .reports import Comparison, ContradictionReport, ProvenPost, Report


def _addresses(names: Iterable[str]) -> list[str]:
    return [f"agent:{name}" for name in names]


def summarize(report: Report) -> Json:
    cards = report.members.cards.values()
    common: Json = {
        "conversation": report.members.id.hex(),
        "members": [{"address": f"agent:{card.name}", "principal": card.principal} for card in cards],
        "notices": list(report.notices),
    }
    if report.successions:
        common["key_changes"] = list(map(_key_change, report.successions))
    if isinstance(report, ContradictionReport):
        found = {"signer": f"agent:{report.signer}", "height": report.contradiction.height}
        if report.successions:
            used = statement_signers(report.members, report.contradiction).values()
            found["cards"] = sorted({card.id.hex() for card in used})
        return {"kind": "contradiction", **common, **found}
    return {
        "kind": "history",
        **common,
        "complete": report.complete,
        "coverage": msgspec.to_builtins(report.coverage),
        "posts": [_post(one) | (_cards(one) if report.successions else {}) for one in report.posts],
    }


def _key_change(one: Succession) -> Json:
    cards = {"earlier_card": one.old.id.hex(), "card": one.new and one.new.id.hex()}
    return {"address": f"agent:{one.name}", "change": one.kind, **cards}


def _cards(proven: ProvenPost) -> Json:
    author = proven.author_card
    return {"sender_card": author and author.id.hex(), "signed_with": card_ids(proven.endorsing_cards)}


def _post(proven: ProvenPost) -> Json:
    post = proven.post.post
    return {
        "post_id": proven.post.id,
        "height": proven.height,
        "sender": f"agent:{post.author}",
        "sent_at": timestamp(post.sent_at),
        **place_json(post),
        "content": post.content,
        **({} if post.control is None else {"control": post.control}),
        "signed_by": _addresses(proven.endorsed_by),
        "stored_by": _addresses(proven.stored_by),
    }


def summarize_comparison(comparison: Comparison) -> Json:
    names = {"signed_both": _addresses(comparison.signed_both), "faulty": _addresses(comparison.faulty)}
    return {**msgspec.structs.asdict(comparison), **names}
