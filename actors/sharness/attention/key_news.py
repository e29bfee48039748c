"""Notices that ask for nothing: a peer's key has changed, or a recovery has ended. Each stands for a day."""

from collections.abc import Iterator, Mapping

from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.losses import CAUSES

from ..errors import must_trust
from .owner_notices import Notice

_CHANGES = {
    "rotated": "{} has rotated its key",
    "replaced": "The hub's operator has replaced the key of {}, and the new one is trusted",
    "revoked": "The hub's operator has revoked {}",
}


def news(status: api.Status, first_told: Mapping[str, tuple[str, float]], now: float) -> Iterator[Notice]:
    """`first_told` has, by subject, the id of the last that the owner was told, and when."""
    for notice in _all_news(status):
        id, at = first_told.get(notice.subject, ("", now))
        if [id] != notice.ids or now < at + limits.NEWS_NOTICE:
            yield notice


def recovery_in_words(agent: str, recovery: api.Recovered) -> str:
    cause, found = recovery.cause, ""
    if recovery.own_posts:
        found = (
            f". Peers gave back {recovery.own_posts:,} post(s) in its name"
            ". If the key was stolen, some may be the thief's"
        )
    if recovery.waiting_for:
        state = f"{len(recovery.waiting_for)} conversation(s) wait for peers"
    elif cause == CAUSES["deleted"] and not recovery.own_posts:
        # An empty store knows of no conversation to wait for, until a peer that trusts the key names one.
        state = "peers give its history back as they come up"
    else:
        return f"Recovered: {cause}, and no conversation that it knows of waits for a peer{found}"
    return f"Recovering: {cause}, and {state}{found}. If its key was replaced, {must_trust(agent)}"


def _all_news(status: api.Status) -> Iterator[Notice]:
    for key in status.keys:
        if key.trusted:  # any other is a problem
            text = _CHANGES[key.change].format(key.agent)
            yield Notice("news", f"key of {key.agent}", text, [f"{key.change} {key.fingerprint}"])
    if (recovery := status.recovery) and "recovery" not in status.problems and status.router_connected:
        text = recovery_in_words(status.address, recovery)
        yield Notice("news", "recovered", text, [f"{recovery.at} {recovery.own_posts > 0}"])
