"""The campaigns `faults` and `byzantine`. Most seeds are a free-for-all, and the rest tell a story that
chance alone would almost never bring about.
"""

from collections.abc import Callable
from functools import partial

from sharness_protocol.communication.messages import Bundle
from sharness_protocol.endpoint.settings import ROUTER

from ..checkers.histories import History
from ..checkers.verifying import Record
from ..engine.conditions import BoundedEventually, Watcher
from ..engine.faults import Crash, FaultPlan, Suspend
from ..engine.model import SystemModel
from ..wiretap import Tapped
from .campaign import CALM_AT, FAULTS_UNTIL, NARROW, Campaign
from .faulty import TACTICS
from .forgeries import FORGED
from .owners import VETO
from .tricks import expect

_GATES = ("firewall_refused", "firewall_blocked", "held_post_released", "held_post_dropped")
_TURN = 2.0
_TURNS_EACH = 6


def _size(model: SystemModel, weights: dict[int, float]) -> int:
    return model.random.choices(list(weights), list(weights.values()))[0]


def _posts(campaign: Campaign) -> int:
    return 4 if len(campaign.names) == 32 else campaign.model.random.choice((3, 4, 6, 9, 18))


def _hide(campaign: Campaign, name: str, until: float, hidden: Callable[[Tapped], bool]) -> None:
    """After GENESIS, `name` misses some deliveries. Link faults would undo this, so leave those out."""

    def admits(_: int, data: bytes) -> bool:
        tapped = campaign.plot.tap.delivered(data) if campaign.model.time < until else None
        genesis = tapped and isinstance(tapped.message, Bundle) and tapped.message.height == 0
        return not tapped or bool(genesis) or not hidden(tapped)

    campaign.model.host(name).links[ROUTER].towards(name).gate = admits


def free_for_all(model: SystemModel) -> None:
    size = _size(model, {2: 22, 3: 22, 4: 42, 5: 7, 6: 2, 7: 4, 8: 0.5, 9: 0.5, 10: 1, 32: 0.1})
    campaign = Campaign(model, size)
    campaign.unrest()
    campaign.firewalls()
    campaign.chatter(_posts(campaign))


def lone_commit(model: SystemModel) -> None:
    """Nobody hears alice, and dave cannot stage in round 0, so she commits alone: the edge of a fork."""

    def hidden(name: str, tapped: Tapped) -> bool:
        stances = (
            [said.stance for said in tapped.message.statements] if isinstance(tapped.message, Bundle) else []
        )
        stages = any((stance.kind, stance.round) == ("ACTION", 0) for stance in stances)
        moves_on = any(stance.kind == "NEXT_ROUND" for stance in stances)
        return tapped.sender == "alice" or (name == "dave" and stages and not moves_on)

    def committed(history: History, record: Record) -> None:
        if len(history.records) > 1 and model.time < FAULTS_UNTIL and "alice" in history.stored_at[-1]:
            model.count("lone_commit")

    campaign = Campaign(model, 4)
    campaign.unrest(but=["links"])
    campaign.post("bob", "first", 0)
    for number in range(6):
        campaign.post(model.random.choice(campaign.names), f"p{number}", model.random.uniform(1, 5))
    campaign.checkers.histories.on_record.append(committed)
    for name in ("bob", "carol", "dave"):
        _hide(campaign, name, FAULTS_UNTIL, partial(hidden, name))


def straggler(model: SystemModel) -> None:
    """One member hears nothing of the last records, and has no reason to ask. It must be told."""
    campaign = Campaign(model, 4)
    deaf, *holders = model.random.sample(campaign.names, 4)
    campaign.unrest(only=["stalls", "clocks"])
    campaign.post(holders[0], "first", 0)
    for number in range(model.random.randint(1, 4)):  # by then, all know that all have the first
        campaign.post(model.random.choice(holders), f"p{number}", model.random.choice((5, 5, 8)))
    _hide(campaign, deaf, CALM_AT, lambda _: model.time >= 5)
    if model.random.random() < 0.6:
        model.declare(_HoldersCrash(campaign, holders))


class _HoldersCrash(Watcher):
    """When the last of them has stored a record, they all crash, before any announces it."""

    def __init__(self, campaign: Campaign, holders: list[str]) -> None:
        self._model, self._histories, self._holders = campaign.model, campaign.checkers.histories, holders
        self._height = 1

    def stored(self, node: str, changes: object) -> None:
        model = self._model
        for history in self._histories.of.values():
            height = min(history.heights.get(name, 0) for name in self._holders)
            if height > self._height and model.time < FAULTS_UNTIL + 5:
                self._height = height
                model.count("every_holder_crashed")
                for name in self._holders:
                    model.plan(Crash(name, 0.2), 0)


def lone_refusal(model: SystemModel) -> None:
    """One member refuses while another is away, so that the post waits, or expires and is withdrawn."""
    campaign = Campaign(model, 4)
    away, refuser, author, other = model.random.sample(campaign.names, 4)
    campaign.unrest(only=["disconnects", "clocks"])
    campaign.owners.write(refuser, VETO)
    _hide(campaign, away, model.random.uniform(4, 14), lambda _: True)
    campaign.post(other, "first", 0)
    for number in range(model.random.randint(1, 4)):
        campaign.post(
            author,
            f"p{number}",
            1,
            " veto" * (not number or model.random.random() < 0.5),
            expires_in=model.random.choice((None, 2)),
        )
    campaign.post(other, "last", model.random.uniform(1, 8))


def by_turns(model: SystemModel) -> None:
    """No two members are ever up together, from before the first post until the calm."""
    random, size = model.random, _size(model, {2: 3, 3: 1, 4: 1})
    end = _TURN * _TURNS_EACH * size
    campaign = Campaign(model, size, links="fast", calm_at=end + 1, registered=True)
    model.count("up_by_turns")
    for place, name in enumerate(random.sample(campaign.names, size)):
        away = random.choice((Crash, Suspend))
        starts = [_TURN * (place + size * turn) + 0.1 for turn in range(_TURNS_EACH)]
        stops = [0, *(start + _TURN - 0.2 for start in starts)]
        absences = zip(stops, [*starts, end], strict=True)
        model.declare(FaultPlan([(stop, away(name, round(start - stop, 1))) for stop, start in absences]))
        for number in range(random.randint(0 if place else 1, 3)):
            campaign.post(name, f"p{number}", random.choice(starts[: 1 + bool(number)]) + 0.3)

    def delivered(_: object) -> bool:
        """A pair gets all its posts through, and a group at least one."""
        if size > 2:
            return bool(campaign.checkers.histories.of)
        return model.time > end / 2 and not any(client.unfinished for client in campaign.clients.values())

    model.declare(BoundedEventually("posts pass between members that are up by turns", delivered, end - 0.1))


def large_post(model: SystemModel) -> None:
    """With no fault at all, one member downloads slowly."""
    campaign, size = Campaign(model, model.random.choice((2, 3)), links="fast", registered=True), 250_000
    model.host("bob").links[ROUTER].towards("bob").bandwidth = NARROW
    campaign.post("alice", "first", 0.5)  # once bob has registered
    campaign.post("alice", "large", 1, "." * size)

    def arrived(_: object) -> bool:
        return len(campaign.checkers.deliveries.received["bob"]) == 2

    model.declare(BoundedEventually("a large post crosses a narrow link", arrived, 1 + 2 * size / NARROW))


def faults(model: SystemModel) -> None:
    stories = {free_for_all: 70, lone_commit: 8, straggler: 8, lone_refusal: 8, by_turns: 12, large_post: 3}
    (story,) = model.random.choices(list(stories), list(stories.values()))
    model.facts["story"] = story.__name__
    story(model)
    expect(
        model, "lone_commit", "every_holder_crashed", "crash_after_giving_up_a_post", "up_by_turns", *_GATES
    )


def byzantine(model: SystemModel) -> None:
    size = _size(model, {4: 86, 5: 6, 6: 1.5, 7: 6, 10: 0.5, 32: 0.04})
    campaign = Campaign(model, size, byzantine=True)
    campaign.unrest()
    campaign.firewalls()
    campaign.chatter(_posts(campaign))
    expect(model, *(f"faulty_{tactic}" for tactic in TACTICS), *(f"forged_{kind}" for kind in FORGED))
    expect(model, "fetch_unanswered", "router_shuffled", "router_hid", *_GATES)
