"""The campaigns' stage: a group, its network and clocks, every kind of fault, and every checker.

Faults strike for the first 10 s, and are all over at the milestone `calm`. Faulty members go on
until `reformed`. Honest members must finish their posts before that, and afterwards all must go quiet.
"""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import permutations

from sharness_protocol.communication.messages import Bundle
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER
from sharness_protocol.identity.addresses import format_address

from ..checkers.fairness import Fairness, Pace
from ..checkers.routing import PLAINTEXT, RouterOrder
from ..checkers.suite import Suite
from ..checkers.verifying import required_quorum
from ..engine.conditions import BoundedEventually
from ..engine.faults import (
    ClockSkew,
    Crash,
    Disconnect,
    Fault,
    FaultPolicy,
    NetworkPartition,
    Pause,
    Stall,
    Suspend,
)
from ..engine.model import SystemModel
from ..link_faults import LinkEffect
from ..simulated_cluster import Cluster
from .aimed_crashes import AimedCrashes
from .crypto_memory import remember_crypto
from .faulty import TACTICS, FaultyMember, Plot
from .lying_router import LyingRouter
from .owners import POLICIES, ChangePolicy, Owners
from .tricks import expect
from .workload import Client

NAMES = ("alice", "bob", "carol", "dave", "erin", "frank", "grace", *(f"member{i:02}" for i in range(8, 33)))
FAULTS_UNTIL = 10
CALM_AT = 20
HORIZON = 90
"""Virtual seconds from `calm` in which every post must end. Traffic gets longer, since members that have
been ignored until `reformed` may wait as long again before they repeat themselves."""

LINKS = {"instant": 45, "fast": 39, "slow": 8, "narrow": 8}
"""With instant links, Messages can come in any order. The numbers are weights."""
NARROW = 40 * limits.KIB
"""Bytes a second."""


class Campaign:
    """The seed picks whatever is not given."""

    def __init__(
        self,
        model: SystemModel,
        size: int,
        *,
        byzantine: bool = False,
        links: str | None = None,
        calm_at: float = CALM_AT,
        skew: float | None = None,
        registered: bool = False,
    ) -> None:
        remember_crypto(model)
        random = model.random
        self.model, self.names, self.calm_at = (
            model,
            tuple(sorted(NAMES[:size])),
            calm_at,
        )
        self.faulty = random.sample(self.names, size - required_quorum(size)) if byzantine else []
        self.honest = [name for name in self.names if name not in self.faulty]
        self.links = links or random.choices(list(LINKS), list(LINKS.values()))[0]
        self.skew = skew or random.choice((0.3, 0.3, 0.3, 0.3, 3, 30))
        """The most that any clock is wrong by."""
        self.checkers = Suite(
            model,
            frozenset(self.honest),
            self.skew,
        )
        tactics = random.sample(TACTICS, random.randint(1, 4))
        if random.random() < 0.35:  # it has the most varieties
            tactics.append("forge")
        spares_genesis, tap = random.random() < 0.9, self.checkers.traffic.tap
        self.plot = Plot(frozenset(tactics), self.names, spares_genesis, tap, active=byzantine)
        self._order, self._router_lies = RouterOrder(), byzantine and random.random() < 0.5
        self._lay_links()
        self.cluster = Cluster(
            model,
            self.names,
            wrap=self._wrap,
            backlog_messages=limits.BACKLOG_MESSAGES
            if links
            else random.choice((4, 32, limits.BACKLOG_MESSAGES)),
            registered=size > 4 or random.random() < 0.9 or registered,
        )
        self.clients = {name: Client(model, name) for name in self.names}
        self.owners = Owners(self.cluster, self.clients, self.checkers.firewall, calm_at)
        for name in self.names:
            model.host(name).clock_error = random.uniform(-self.skew, self.skew)
        self._declare_conditions()
        expect(model, "fault_pause", "fault_suspend", "fault_skew", "links_slow", "links_narrow")
        expect(model, "crash_after_put_ballot_NEXT_ROUND", "crash_after_put_record")

    def _lay_links(self) -> None:
        model, random = self.model, self.model.random
        model.count(f"links_{self.links}")
        if self.links != "instant":
            model.write_latency = random.choice((0.0005, 0.005))
            delays = (0.025, 0.1, 0.1, 0.25) if self.links == "slow" else (0.001, 0.002, 0.005, 0.02)
            model.latency = lambda source, target: random.choice(delays)
        if self.links == "narrow":
            model.bandwidth = lambda source, target: random.choice((NARROW, NARROW, 5 * NARROW))

    def _wrap(self, name: str, node: n.Node) -> n.Node:
        if name in self.faulty:
            return FaultyMember(self.model, name, node, self.plot)
        if name == ROUTER and self._router_lies:
            return LyingRouter(self.model, node, self._order, self.faulty, FAULTS_UNTIL, self._hides)
        return node

    def _hides(self, message: bytes) -> bool:
        tapped = self.plot.tap.open(message) if self.plot.active else None
        if tapped is None or tapped.members != self.names:
            return False
        return not (
            self.plot.spares_genesis and isinstance(tapped.message, Bundle) and tapped.message.height == 0
        )

    def firewalls(self) -> None:
        """Owners have policies, change them, and release or drop what is held."""
        random = self.model.random
        some = random.sample(self.names, min(len(self.names), 4))
        for name in some if random.random() < 0.5 else ():
            self.owners.write(name, random.choice(POLICIES))
        for name in some[:2]:
            self.owners.release_or_drop(
                name, random.uniform(2, self.calm_at + 2), release=random.random() < 0.4
            )
        changes = [ChangePolicy(self.owners, name, i) for name in some for i in range(len(POLICIES))]
        self._offer("policies", 4, changes)

    def unrest(self, *, only: Collection[str] = (), but: Collection[str] = ()) -> None:
        """Offer the kinds of fault that strike at random, and crashes that are aimed at writes."""
        random, names = self.model.random, self.names
        some = random.sample(names, min(len(names), 5))
        pairs = random.sample(list(permutations(some, 2)), min(len(some) * (len(some) - 1), 8))
        effects: tuple[LinkEffect, ...] = ("drop", "drop", "delay", "hold", "reorder")
        links = [
            self.cluster.link_faults.fault(random.choice(effects), *pair, random.choice((0.5, 3, 6)))
            for pair in pairs
        ]
        sides = {
            tuple(sorted(random.sample(names, random.randint(1, len(names) // 2)))): None for _ in range(3)
        }
        kinds: dict[str, tuple[int, Sequence[Fault]]] = {
            "crashes": (4, [Crash(name, seconds) for name in some for seconds in (0, 0.3, 4)]),
            "router": (2, [Crash(ROUTER, 0), Crash(ROUTER, 2), Pause(ROUTER, 2)]),
            "registry": (1, [Crash(REGISTRY, 1), Crash(REGISTRY, 9)]),
            "partitions": (2, [NetworkPartition(side, seconds) for side in sides for seconds in (0.5, 6)]),
            "disconnects": (3, [Disconnect(name, ROUTER) for name in some]),
            "links": (6, links),
            "stalls": (5, [Stall(0.3), Stall(0.8), Stall(0.8)]),
            "pauses": (
                2,
                [sleep(name, time) for sleep in (Pause, Suspend) for name in some for time in (1, 6)],
            ),
            "clocks": (3, [ClockSkew(name, way * self.skew) for name in some for way in (-1, 1)]),
        }
        for kind, (times, faults) in kinds.items():
            if kind not in but and (kind in only or not only):
                self._offer(kind, times, faults)
        AimedCrashes(self.model, names, self.checkers.traffic, FAULTS_UNTIL)

    def _offer(self, kind: str, times: int, faults: Sequence[Fault]) -> None:
        actions = 60 * len(self.names) ** 1.5  # roughly how many a run takes
        self.model.declare(FaultPolicy(kind, faults, times, until=FAULTS_UNTIL, every=int(actions / times)))

    def _declare_conditions(self) -> None:
        model, histories = self.model, self.checkers.histories
        model.declare(Pace(model, histories))
        if not self._router_lies:  # one that does shows the checker what the true Router inside it says
            model.declare(self._order)
        if self.links == "fast":
            model.declare(Fairness(model, histories, after="calm", excused=self._waits_for_a_liar))
        model.schedule("calm", "", self.calm_at, partial(model.count, "calm"))
        model.schedule("all is sent", "", self.calm_at + 3, lambda: None)
        model.schedule("reform", "", self.calm_at + HORIZON * bool(self.faulty), self._reform)
        if self.plot.spares_genesis or not self.faulty:
            model.declare(BoundedEventually("honest posts end", self._posts_ended, HORIZON, after="calm"))
        model.declare(
            BoundedEventually("all goes quiet at one head", self._all_quiet, 4 * HORIZON, after="reformed")
        )

    def _reform(self) -> None:
        self.plot.active = False
        self.model.count("reformed")
        for name in self.faulty:  # what it swallowed still fills the window of the endpoint inside
            self.model.plan(Disconnect(name, ROUTER), 0)
        for name in self.honest:
            if name in self.cluster.policies:
                self.owners.release_or_drop(name, HORIZON - 1, release=True)

    def _waits_for_a_liar(self, author: str) -> bool:
        """A post that an honest member refuses waits for the others' word, which a liar may withhold."""
        return self.plot.active and self.checkers.refusals.hold_up(author)

    def _posts_ended(self, _: object) -> bool:
        late = self.model.time > self.calm_at + 2  # the last burst has been sent
        due = [name for name in self.honest if not self._waits_for_a_liar(name)]
        unfinished = not late or any(self.clients[name].unfinished for name in due)
        return not unfinished and self.checkers.histories.agree()

    def _all_quiet(self, _: object) -> bool:
        return self.model.quiescent and self._posts_ended(None)

    def post(
        self, author: str, key: str, at: float, words: str = "", expires_in: float | None = None
    ) -> None:
        """Plan one plain post to the whole group."""
        send = api.SendPost(
            format_address(self.names, author), f"{key} {PLAINTEXT}{words}", key, expires_in=expires_in
        )
        self.clients[author].plan(at, send)

    def chatter(self, posts: int, *, late: bool = True) -> None:
        """Bursts of posts, so that authors contend. With `late`, one burst may come after the faults."""
        random = self.model.random
        bursts = [0, *(round(random.uniform(0, FAULTS_UNTIL), 1) for _ in range(random.randint(1, 3)))]
        if late and random.random() < 0.5:
            bursts.append(self.calm_at + 0.5)
        if late and self.links == "fast" and len(self.names) < 6 and random.random() < 0.12:
            self._hog()
        for number in range(posts):
            author, members = random.choice(self.names), self.names
            if len(members) > 2 and random.random() < 0.1:
                members = (author, random.choice([name for name in self.honest if name != author]))
            key = f"p{number}"
            text = f"{key} {PLAINTEXT}" + " veto" * (random.random() < 0.2)
            if self.links == "narrow" and number == 0:
                text += " long" * 7000  # enough to count as a large message
            timeout, expires_in = random.choice((0.5, 30, 30)), random.choice((0.2, 2, *[None] * 14))
            at = random.choice(bursts) + random.choice((0, 0, 0, 0.004, 0.03))
            self.clients[author].plan(
                at, api.SendPost(format_address(members, author), text, key, timeout, expires_in)
            )

    def _hog(self) -> None:
        """One author always has its next post ready, while another tries to get a word in."""
        hog, other = self.model.random.sample(self.honest, 2)
        for number in range(12 * len(self.names) + 24):
            self.post(hog, f"h{number}", self.calm_at + 0.1 + 0.012 * number)
        self.post(other, "w", self.calm_at + 0.15)
