"""Each checker bites: a small run is verified, and fails once a Node is tampered with from outside."""

from functools import partial

import msgspec
import pytest
from msgspec.structs import replace
from nacl import bindings

from sharness.contract_library import load_contract
from sharness_protocol.communication.content import data_part
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import CERTIFIED_RECORD, NO_HASH, Kind, Stance
from sharness_protocol.communication.router_wire import FROM_ROUTER, Delivery
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import parse_policy
from sharness_protocol.identity.keys import verify
from sharness_sim import Cluster, Explorer, Inputs, Scenario, simulate
from sharness_sim.checkers import stored_rows
from sharness_sim.checkers.fairness import Fairness, Pace
from sharness_sim.checkers.routing import PLAINTEXT, RouterOrder
from sharness_sim.checkers.suite import Suite
from sharness_sim.scenarios.crypto_memory import remember_crypto
from sharness_sim.scenarios.voice import Voice
from sharness_sim.scenarios.workload import Client
from sharness_sim.simulated_cluster import keys_of

NAMES = ("alice", "bob", "carol", "dave")
GROUP = "group:alice,bob,carol,dave"


class Stage:
    """Four members, all taken for honest. `tamper(stage, effect)` returns what `victim` does instead."""

    def __init__(self, model, victim, tamper, policy, written):
        self.model, self.victim, self.tamper = model, victim, tamper
        model.latency = lambda source, target: 0.002
        self.checkers = checkers = Suite(model, NAMES)
        checkers.firewall.owner_wrote("bob", policy if written is None else written)
        Cluster(model, NAMES, policies={"bob": parse_policy(policy)}, wrap=self._wrap)
        self.clients = {name: Client(model, name) for name in NAMES}
        self.voice = Voice("bob", NAMES, model.random, partial(model.stored, "bob"))
        histories = checkers.histories
        model.declare(
            RouterOrder(),
            Pace(model, histories),
            Fairness(model, histories, after="posts_committed"),
        )

    def _wrap(self, name, node):
        if name != self.victim:
            return node
        self._inner = node
        return self

    def handle(self, event, now):
        return [told for effect in self._inner.handle(event, now) for told in self.tamper(self, effect)]

    def bundle_in(self, effect):
        sent = isinstance(effect, n.Send) and effect.link == "router"
        tapped = sent and self.checkers.traffic.tap.submitted(effect.message)
        return tapped.message if tapped and isinstance(tapped.message, Bundle) else None

    def at(self, time, name, body, then=lambda _: None):
        self.model.schedule("ask", name, time, lambda: self.clients[name].ask(body, then))


def talk(stage):
    for time, name in enumerate(["alice", "bob", "alice"]):
        stage.clients[name].plan(time, api.SendPost(GROUP, f"p{time} {PLAINTEXT}", f"p{time}"))
    stage.at(5, "bob", api.ReleaseOrDrop(True))


def hog(stage):
    for number in range(14):
        stage.clients["alice"].plan(number / 2, api.SendPost(GROUP, f"p{number}", f"p{number}"))
    stage.at(1, "bob", api.SendPost(GROUP, "let me in"))


def flood(stage):
    for number in range(20):
        stage.at(number / 25, "alice", api.SendPost(GROUP, "again"))


def ask(kind, **options):
    def answer(stage, sent):
        for value, name in enumerate(NAMES[1:], 1):
            to = "agent:alice" if kind == "gather" else GROUP
            stage.at(value, name, api.SendPost(to, [data_part(value)], answers=sent.operation_id))

    question = api.SendPost(GROUP, "?", operation={"kind": kind, "deadline_seconds": 9, **options})
    return lambda stage: stage.at(0, "alice", question, partial(answer, stage))


def contract(stage):
    def accept(sent):
        for name in NAMES[1:]:
            stage.at(1, name, api.DecideContract(GROUP, "accept", sent.post_id))
        for name in NAMES[1:]:
            stage.at(2, name, api.DecideContract(GROUP, "end"))

    terms = load_contract("round-robin")
    stage.at(0, "alice", api.ProposeContract(GROUP, terms, {role: [*NAMES] for role in terms.roles}), accept)


def finding(story=talk, tamper=None, victim="bob", policy="", written=None):
    def setup(model):
        story(Stage(model, victim if tamper else None, tamper, policy, written))

    found = simulate(Scenario("tampered", setup), Inputs(0), Explorer(0, "calm")).finding
    return found and f"{found.signature.name}: {found.detail}"


def writes(change):
    """`change(key, value)` gives the rows to write in place of each row."""

    def tamper(stage, effect):
        if isinstance(effect, n.Write):
            changed = [change(*row) if row[1] else {row[0]: row[1]} for row in effect.changes.items()]
            effect = replace(effect, changes={key: value for some in changed for key, value in some.items()})
        return [effect]

    return tamper


def records(change):
    def changed(key, value):
        return {
            key: encode(change(CERTIFIED_RECORD.decode(value))) if stored_rows.record_place(key) else value
        }

    return writes(changed)


def votes(change):
    def changed(certified):
        certificate = certified.durability
        return replace(certified, durability=replace(certificate, signatures=change(certificate.signatures)))

    return records(changed)


def deliveries(change):
    def changed(key, value):
        fields = stored_rows.delivery(key, value)
        return {key: msgspec.json.encode(fields | change(fields)) if fields else value}

    return writes(changed)


def also_says(stance, signature=None):
    def tamper(stage, effect):
        said = (bundle := stage.bundle_in(effect)) and bundle.height == 1
        statement = stage.voice.statement(1, stance)
        statement = replace(statement, signature=signature or statement.signature)
        return [effect, *(stage.voice.say(Bundle(1, None, (statement,))) if said else ())]

    return tamper


def replies(change):
    return lambda stage, effect: [
        replace(effect, result=change(effect.result)) if isinstance(effect, n.Reply) else effect
    ]


def routes(change):
    def tamper(stage, effect):
        said = isinstance(effect, n.Send) and effect.link == "carol" and FROM_ROUTER.decode(effect.message)
        if not isinstance(said, Delivery) or said.number != 2:
            return [effect]
        return [n.Send("carol", encode(delivery)) for delivery in change(said)]

    return tamper


def keeps_acknowledged(stage, effect):
    if isinstance(effect, n.Write):
        kept = {
            key: value for key, value in effect.changes.items() if value or stored_rows.table(key) != "inbox"
        }
        effect = replace(effect, changes=kept)
    return [effect]


def never_proposes(stage, effect):
    return [] if (bundle := stage.bundle_in(effect)) and bundle.proposal else [effect]


def leaks(stage, effect):
    return (
        [effect, stage.voice.submit(NAMES, PLAINTEXT.encode())] if isinstance(effect, n.Reply) else [effect]
    )


def spins(stage, effect):
    return [effect, n.Note("round_changed")]


def fails(result):
    return Failure("refused", "no", post_id=result.post_id) if isinstance(result, api.Sent) else result


def lies(result):
    return replace(result, post_id="0" * 40) if isinstance(result, api.Sent) else result


def doubled(key, value):
    return {key: value, key + b"0": value} if stored_rows.delivery(key, value) else {key: value}


def nobody_answered(fields):
    return {"outcomes": {name: {"status": "no_answer"} for name in fields.get("outcomes", ())}}


SUM = ask("all_reduce", reduce="sum", sealed=True)
GATHER = ask("gather")
SIGN, PROCESS, DISCLOSE = (
    f'[{gate}]\ndeny_text = ["{PLAINTEXT}"]' for gate in ("sign", "process", "disclose")
)
CHECK = '[check]\nfile = "check.py"\ngates = ["process"]\ndefault = "deny"'


@pytest.mark.parametrize("story", [talk, hog, flood, SUM, GATHER, contract])
def test_with_no_tampering_the_run_is_verified(story):
    assert finding(story) is None


@pytest.mark.parametrize(
    ("expected", "how"),
    [
        ("did not sign DURABLE", {"tamper": votes(lambda all: ((all[0][0], all[1][1]), *all[1:]))}),
        ("too few signed DURABLE", {"tamper": votes(lambda all: all[1:])}),
        ("too few signed DURABLE", {"tamper": votes(lambda all: (all[1], *all[1:]))}),
        ("certificate in place of", {"tamper": records(lambda it: replace(it, durability=it.action))}),
        (
            "a statement that bob did not sign",
            {"tamper": also_says(Stance(Kind.ACTION, 0, NO_HASH), bytes(64))},
        ),
        ("no valid proposal", {"tamper": also_says(Stance(Kind.ACTION, 0, NO_HASH))}),
        ("too few had signed", {"tamper": also_says(Stance(Kind.DURABLE, 0, NO_HASH))}),
        ("no quorum reached", {"tamper": also_says(Stance(Kind.NEXT_ROUND, 5, NO_HASH))}),
        ("before storing it", {"tamper": also_says(Stance(Kind.NEXT_ROUND, 1, NO_HASH))}),
        ("sends tell the truth", {"tamper": replies(lies)}),
        ("nobody refused it", {"tamper": replies(fails)}),
        ("after acknowledging it", {"tamper": keeps_acknowledged}),
        ("or other ones", {"tamper": deliveries(lambda fields: {"content": []})}),
        ("no honest author starves", {"story": hog, "tamper": never_proposes}),
        ("rounds do not spin", {"story": flood, "tamper": spins}),
        ("sees no plaintext", {"tamper": leaks}),
        ("missed a message", {"victim": "router", "tamper": routes(lambda said: [])}),
        ("out of order", {"victim": "router", "tamper": routes(lambda said: [said, said])}),
        ("against its policy", {"written": SIGN}),
        ("reached bob's agent against the policy", {"written": PROCESS}),
        ("reached bob's agent against the policy", {"written": CHECK}),
        ("left bob against its policy", {"written": DISCLOSE}),
        ("bob refused", {"policy": SIGN, "written": ""}),
        ("bob held", {"policy": PROCESS, "written": ""}),
        ("bob blocked", {"policy": DISCLOSE, "written": ""}),
        ("other than by its one release", {"policy": PROCESS, "tamper": writes(doubled)}),
        (
            "in the result",
            {"story": SUM, "tamper": deliveries(lambda it: {"value": 4} if "value" in it else {})},
        ),
        ("timely answer", {"story": GATHER, "victim": "alice", "tamper": deliveries(nobody_answered)}),
        ("in the contract", {"story": contract, "tamper": deliveries(lambda it: {"contract": None})}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tampering_is_caught(expected, how):
    assert expected in (finding(**how) or "verified")


def test_remembered_crypto_accepts_no_forgery_and_ends_with_the_run():
    real, alice, bob = bindings.crypto_sign_open, keys_of("alice"), keys_of("bob")

    def setup(model):
        remember_crypto(model)
        signature = alice.sign(NO_HASH)
        assert verify(alice.signing_key, NO_HASH, signature)
        assert not verify(bob.signing_key, NO_HASH, signature)
        assert not verify(alice.signing_key, b"1" * 32, signature)

    assert simulate(Scenario("crypto", setup), Inputs(0), Explorer(0)).finding is None
    assert bindings.crypto_sign_open is real
