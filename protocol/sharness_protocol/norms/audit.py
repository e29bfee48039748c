"""Checking a whole history against the contracts that it holds, with the very rules that members sign by."""

from collections.abc import Iterable

from msgspec import Struct

from ..communication.records import OpenPost
from .contracts import Cast, Run
from .ledger import Ledger


class Term(Struct):
    """One contract's time in force."""

    contract_id: str
    name: str
    hash: str
    cast: Cast
    state: str
    """The last that it was in."""
    began: str
    """The id of the post that brought it into force."""
    ended: str | None = None
    """The id of the post that ended it."""
    thread: str | None = None
    """The one thread that it governed."""


class Breach(Struct, frozen=True):
    """A certified post that the contract in force did not allow. No correct member signs one."""

    contract_id: str
    post_id: str
    author: str
    message: str


class Audit(Struct, frozen=True):
    terms: list[Term]
    breaches: list[Breach]


def audit(members: tuple[str, ...], posts: Iterable[OpenPost]) -> Audit:
    """`posts` must be every post from GENESIS on. A history has no clock, so no timeout counts as early."""
    ledger, terms, breaches = Ledger(members), dict[str, Term](), list[Breach]()
    for post in posts:
        run, objection = ledger.run_in(post.post.thread), ledger.objection(post, None)
        if run and objection and objection.reason == "contract":
            breaches.append(Breach(run.id, post.id, post.post.author, objection.message))
        before = _in_force(ledger)
        ledger.apply(post, 0)
        after = _in_force(ledger)
        for id, (label, run) in (before | after).items():
            if id not in terms:
                name, hashed = run.contract.name, run.contract.hash()
                terms[id] = Term(id, name, hashed, run.cast, run.state, post.id, thread=label)
            terms[id].state, terms[id].ended = run.state, None if id in after else post.id
    return Audit(list(terms.values()), breaches)


def _in_force(ledger: Ledger) -> dict[str, tuple[str | None, Run]]:
    return {one.run.id: (thread, one.run) for thread, one in ledger.all_contracts().items() if one.run}
