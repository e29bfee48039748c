"""Finds everything that needs the owner, from an endpoint's status and a read-only view of its store."""

import re
from collections.abc import Iterable, Iterator

from sharness_protocol.communication.content import Part, as_text, parse_content, timestamp
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.records import POST
from sharness_protocol.core import limits
from sharness_protocol.core.node import Rows, prefix_end
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.identity.addresses import parse_address

from ..history.reader import History
from ..state.folders import ActorFolder
from .owner_notices import Notice, problem

_NAMED = 3
_LIKE_A_POLICY = re.compile(r"polic(y|ies)(\.(toml|txt|rtf|ya?ml|json))+", re.IGNORECASE)


class NoticeFinder:
    def __init__(self, history: History, name: str, registry_key: bytes, quoting: bool) -> None:
        self._history, self._name, self._registry_key = history, name, registry_key
        self._excerpt = limits.PREVIEW_LENGTH if quoting else 0

    def notices(self, status: api.Status, now: float) -> list[Notice]:
        problems = ({} if status.router_connected else {"router": "not connected"}) | status.problems
        return [
            *self._approvals(),
            *self._held(),
            *self._proposals(),
            *self._stuck(status.outbox, now),
            *self._failed(now),
            *(problem(*each) for each in problems.items()),
        ]

    def _quote(self, content: list[Part]) -> str:
        return " ".join(as_text(content)[: self._excerpt].split())

    def _newest(self, prefix: bytes, most: int = limits.NOTICE_ITEMS) -> Rows:
        return self._history.scan(prefix, prefix_end(prefix), most, limits.INBOX_PAGE_BYTES, reverse=True)

    def _approvals(self) -> Iterator[Notice]:
        if waiting := list(t.UNAPPROVED.all(self._newest(t.UNAPPROVED.prefix)).values()):
            count = self._history.count(t.UNAPPROVED.prefix)
            addresses = _distinct(each.receipt.address for each in waiting)
            text = f"Approval is needed for {_posts(count)} to {_some(addresses)}"
            ids = [each.receipt.post_id for each in waiting]
            excerpt = self._quote(parse_content(waiting[0].asked.content))
            yield Notice("approval", "approval", text, ids, count, addresses, "sharness approvals", excerpt)

    def _held(self) -> Iterator[Notice]:
        if held := list(t.HELD.all(self._newest(t.HELD.prefix)).values()):
            count = self._history.count(t.HELD.prefix)
            addresses = _distinct(each.delivery["address"] for each in held)
            own = any(each.delivery["sender"] is None for each in held)  # such as word of a post that failed
            what = f"{_deliveries(count)} in" if own else f"{_posts(count)} from"
            text = f"Held for you: {what} {_some(addresses)}"
            ids, excerpt = [each.held_id for each in held], self._quote(held[0].delivery["content"])
            yield Notice("held", "held", text, ids, count, addresses, "sharness held", excerpt)

    def _proposals(self) -> Iterator[Notice]:
        found: dict[str, str] = {}
        for address, summary in self._history.model.summaries():
            for contracts in self._history.model.all_contracts(summary.conversation):
                offers = contracts.proposed.values()
                found |= {offer.id: address for offer in offers if self._name not in offer.accepted}
        if ids := sorted(found, reverse=True)[: limits.NOTICE_ITEMS]:
            addresses = _distinct(found[id] for id in ids)
            what = "A contract is" if len(found) == 1 else f"{len(found):,} contracts are"
            text, command = f"{what} proposed in {_some(addresses)}", f"sharness contract list {addresses[0]}"
            yield Notice("contract", "contract", text, ids, len(found), addresses, command)

    def _stuck(self, outbox: list[api.Stalled], now: float) -> Iterator[Notice]:
        if stuck := [each for each in outbox if self._oldest_unsent(each.address) < now - limits.STUCK_SEND]:
            addresses = [each.address for each in stuck][: limits.NOTICE_ITEMS]
            count = sum(each.posts for each in stuck)
            absent = _distinct(who for each in stuck for who in each.waiting_for)
            text = f"Sending to {_some(addresses)} is stuck, with {_posts(count)} unsent"
            text += f", waiting for {_some(absent)}" if absent else ""
            yield Notice("stuck", "stuck", text, addresses, count, addresses, "sharness outbox")

    def _failed(self, now: float) -> Iterator[Notice]:
        since = timestamp(round(1000 * (now - limits.NEWS_NOTICE)))
        decisions = t.DECISIONS.all(self._newest(t.DECISIONS.prefix, limits.INBOX_PAGE)).values()
        if failed := [each for each in decisions if each.action == "failed" and each.at > since]:
            newest = failed[: limits.NOTICE_ITEMS]
            addresses, ids = (
                _distinct(each.address for each in newest),
                [each.post_id or each.at for each in newest],
            )
            reasons = ", ".join(_distinct(each.rule for each in newest))
            text = f"Not delivered: {_posts(len(failed))} to {_some(addresses)} ({reasons})"
            yield Notice("failed", "failed", text, ids, len(failed), addresses, "sharness log")

    def _oldest_unsent(self, address: str) -> float:
        start = t.OUTBOX.key(b"", conversation_id(self._registry_key, parse_address(address, self._name)))
        rows = self._history.scan(start, prefix_end(start), 1).values()
        return min(
            (POST.decode(t.OUTBOX.decode(row).raw).sent_at / 1000 for row in rows), default=float("inf")
        )


class Unread:
    """Sees that an agent has stopped reading. It keeps its own time, since a peer dates its posts."""

    def __init__(self) -> None:
        self._oldest = b"", 0.0

    def notices(self, history: History, now: float) -> Iterator[Notice]:
        for key in history.scan(t.INBOX.prefix, prefix_end(t.INBOX.prefix), 1):
            if key != self._oldest[0]:
                self._oldest = key, now
            elif now >= self._oldest[1] + limits.UNREAD_DELIVERY:
                count, id = history.count(t.INBOX.prefix), key.removeprefix(t.INBOX.prefix).decode()
                text = f"The agent may not be running: it has yet to acknowledge {_deliveries(count)}"
                yield Notice("news", "unread", text, [id], count, command="sharness inbox")


def stray_policy(folder: ActorFolder) -> str:
    """With no policy everything is allowed, so one that was saved beside its place must not pass unseen."""
    if not folder.policy.exists():
        for place in folder.path, *folder.path.parents[:2]:
            for path in sorted(place.glob("[Pp]olic*")):
                if _LIKE_A_POLICY.fullmatch(path.name):
                    return (
                        f"{path} is not read, so everything is allowed: "
                        f"save it as {folder.policy}, or an empty file there if this agent needs no rules"
                    )
    return ""


def repairs(folder: ActorFolder) -> Iterator[Notice]:
    """An endpoint repairs its store by itself. The notice stands for as long as the damaged copy is kept."""
    if copies := sorted(folder.set_aside.glob("*-damaged")):
        text = f"Store: it was damaged, and is repaired. Check the disk, and then delete {copies[-1]}"
        yield Notice("repair", "repair", text, [copy.name for copy in copies])


def _distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _posts(count: int) -> str:
    return "1 post" if count == 1 else f"{count:,} posts"


def _deliveries(count: int) -> str:
    return "1 delivery" if count == 1 else f"{count:,} deliveries"


def _some(addresses: list[str]) -> str:
    return ", ".join(addresses[:_NAMED]) + (" and others" if len(addresses) > _NAMED else "")
