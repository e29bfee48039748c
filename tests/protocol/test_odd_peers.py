"""Nothing that a peer says makes a Node raise, then or after a restart: that would be a crash loop."""

import json
from collections import Counter
from functools import reduce
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from applicants import application
from colluders import ME, Hosted, Surrounded
from mutation import NUMBERS, ODD, mutate_bytes, mutate_tree, seeded
from sharness.contract_library import SHIPPED, load_contract
from sharness_protocol.communication import router_wire as wire
from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.communication.messages import Bundle, Fetch, Head
from sharness_protocol.communication.records import NO_HASH, Kind, OpenPost, Post, Stance, make_salt
from sharness_protocol.communication.router import Router
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.identity import registry_wire
from sharness_protocol.identity.registry import Registry
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of, keys_of

RANDOMS = st.randoms(use_true_random=True)
CONTRACTS = [json.loads(msgspec.json.encode(load_contract(name))) for name in SHIPPED]
GROUP = "bob", "carol", "dave"
LAST_MOMENT = 253402300799999
COUNTS = [number for number in NUMBERS if 0 <= number <= 2**53]
KEYWORDS = (
    *("type", "enum", "const", "pattern", "multipleOf", "maximum", "minLength", "required", "format", "not"),
    *(
        "items",
        "allOf",
        "properties",
        "uniqueItems",
        "$ref",
        "$defs",
        "definitions",
        "$id",
        "$schema",
        "$anchor",
    ),
)
LOOP = {"$defs": {"a": {"$ref": "#/$defs/a"}}, "$ref": "#/$defs/a"}


def changed(random, data):
    if random.random() < 0.2:
        return mutate_bytes(random, data)
    return encode(mutate_tree(random, msgspec.msgpack.decode(data)))


def schema(random):
    odd = {random.choice(KEYWORDS): random.choice((*ODD, LOOP, [LOOP], {"a": LOOP})) for _ in range(2)}
    return random.choice((None, None, {"type": "number"}, {"multipleOf": 5e-324}, LOOP, odd, LOOP | odd))


class Mischief:
    """Each public method is one move against the endpoint."""

    def __init__(self, random, others=None):
        self.random = random
        self.node = Surrounded(random, others or random.choice((("bob",), GROUP)))
        self.operations, self.contracts, self.seen = ["0" * 40], ["0" * 40], Counter()

    def _value(self):
        return self.random.choice((*ODD, 1e308, 1e308, 2**64 - 1, [1, 1.0, True, [1], {}], {"price": 1}))

    def _question(self):
        pick = self.random.choice
        question = {"kind": pick(("gather", "all_gather", "all_reduce")), "schema": schema(self.random)}
        if question["kind"] == "all_reduce":
            question["reduce"] = pick(("majority", "sum", "min", "max", "intersection"))
        if question["kind"] != "gather":
            question |= {"sealed": pick((True, False)), "include_self": pick((True, False))}
        return question | {"deadline_seconds": pick((5e-324, 5, 5, 5, 30 * 86400))}

    def _meaning(self, now):
        pick, members = self.random.choice, self.node.members
        answer = [data_part(self._value())]
        operation, contract = {"operation": pick(self.operations[-2:])}, {"contract": self.contracts[-1]}
        question, terms = self._question(), pick(CONTRACTS)
        due = now + int(1000 * question["deadline_seconds"])
        order = self.random.sample(members, len(members))
        cast = {role: [order.pop()] for role, size in terms["roles"].items() if size == "one"}
        cast |= {role: order for role in terms["roles"] if role not in cast}
        request = {
            "kind": "request",
            "question": question,
            "deadline_at": pick((due, due, due, 0, LAST_MOMENT)),
        }
        return pick(
            [
                (answer, None),
                ([], {"kind": "withdraw"}),
                *[([text_part("?")], request)] * 2,
                *[(answer, {"kind": "answer", **operation, "decline": pick((False, False, True))})] * 3,
                ([], {"kind": "commit", **operation, "hash": "0" * 64}),
                (answer, {"kind": "reveal", **operation, "nonce": "0" * 64}),
                ([], {"kind": "close", **operation, "phase": pick(("answers", "reveals"))}),
                ([], {"kind": "propose", "contract": terms, "cast": cast}),
                ([], {"kind": "decide", **contract, "decision": pick(("accept", "reject", "end"))}),
                ([], {"kind": "timeout", **contract, "step": pick(COUNTS), "of": pick(("state", "notice"))}),
            ]
        )

    def _record(self, meaning=None, author=None):
        random, now = self.random, int(self.node.now * 1000)
        content, control = meaning or self._meaning(now)
        if not meaning and control and random.random() < 0.25:
            control = mutate_tree(random, control)
        author, sent_at = (
            author or random.choice(self.node.others),
            random.choice((*[now] * 8, 0, LAST_MOMENT)),
        )
        expires_at = None if meaning else random.choice((*[None] * 8, 0, LAST_MOMENT))
        post = OpenPost.of(
            Post(author, make_salt(now, random.randbytes(16)), content, sent_at, expires_at, control)
        )
        kind = control.get("kind") if isinstance(control, dict) else None
        if kind in ("request", "propose"):
            (self.operations if kind == "request" else self.contracts).append(post.id)
        return self.node.record(author, *[post.raw] * (1 if meaning else random.choice((*[1] * 20, 2))))

    def propose(self, *given):
        bundle = self.node.proposal(signed := self._record(*given))
        self.node.say(signed.record.author, bundle)
        self.node.endorse(bundle.proposal)

    def certify_without_it(self, *given):
        signed = self._record(*given)
        self.node.say(signed.record.author, Head(signed.record.height + 1, ask=False))
        self.node.say(signed.record.author, self.node.page(signed, self.random.choice(COUNTS)))

    def accept_the_contract(self):
        self.node.ask(api.DecideContract(self.node.address, "accept", self.contracts[-1]))
        self.node.cooperate()
        for name in self.node.others:
            self.propose(([], {"kind": "decide", "contract": self.contracts[-1], "decision": "accept"}), name)

    def stance(self):
        pick, node = self.random.choice, self.node
        height = pick((*[node.head[0]] * 8, node.head[0] + 1, 0, 2**53))
        kind, round, record = pick(list(Kind)), pick(COUNTS), pick((NO_HASH, node.head[1], b"r" * 32))
        stance = Stance(kind, round, record, pick((-1, -1, *COUNTS)) if kind is Kind.NEXT_ROUND else -1)
        if kind is Kind.REFUSE:
            stance = Stance(
                kind, round, record, post=pick((b"", b"p" * 32)), reason=pick(("", "policy", "new"))
            )
        for name in node.others[: pick((1, 3))]:
            node.say(name, Bundle(height, None, (node.statement(name, height, stance),), pick((True, False))))

    def garble(self):
        pick, node, signed = self.random.choice, self.node, self._record()
        round = pick((0, *COUNTS))
        valid = pick((node.proposal(signed, round), node.page(signed), Head(round, True), Fetch(round)))
        change = pick((encode, lambda value: changed(self.random, encode(value))))
        node.say(signed.record.author, valid, change)

    def act_as_its_agent(self):
        node, content = self.node, [data_part(self._value())]
        params = self.random.choice(({}, {"answers": self.operations[-1]}, {"operation": self._question()}))
        node.ask(api.SendPost(node.address, content, **params))
        node.cooperate()
        self.read()

    def read(self):
        deliveries = [json.loads(each) for each in self.node.ask(api.ReadInbox()).deliveries]
        self.seen.update(each["kind"] for each in deliveries)
        self.operations += [each["operation_id"] for each in deliveries if each["kind"] == "request"]
        self.node.ask(api.Acknowledge([each["delivery_id"] for each in deliveries]))
        contracts = self.node.ask(api.ReadContracts(self.node.address))
        self.seen["contract in force"] += bool(contracts["in_force"])
        assert self.node.ask(api.GetStatus()).address == f"agent:{ME}"

    def wait(self):
        self.node.wait(self.random.choice((0.3, 3, 11, 400, 31 * 86400)))
        self.node.cooperate()

    def restart(self):
        self.node.restart()

    def play(self, moves):
        if self.random.random() < 0.9:
            self.propose(([text_part("hello")], None))
        usual = [self.propose, self.certify_without_it] * 3 + [
            self.accept_the_contract,
            self.act_as_its_agent,
        ]
        rough = [self.stance, self.garble] * self.random.choice((0, 1, 4))
        for _ in range(moves):
            self.random.choice([*usual, *rough, self.wait, self.wait, self.restart])()
        for move in self.restart, self.wait, self.wait, self.read:
            move()


def test_an_endpoint_survives_whatever_its_fellow_members_sign():
    seen = Counter()

    @seeded(60)
    @given(RANDOMS)
    def check(random):
        mischief = Mischief(random)
        mischief.play(30)
        seen.update(mischief.seen + mischief.node.notes)

    check()
    assert {"request", "result", "contract in force", "message_malformed"} <= set(seen), seen


def nested(wrap, depth):
    return reduce(lambda inner, _: wrap(inner), range(depth), {})


DEEPEST = nested(lambda inner: [inner], limits.DATA_DEPTH - 1)
ANSWERS = (
    (1e308, 1e308, -1e308),
    (2**64 - 1,) * 3,
    (-(2**63), -(2**63), 0.5),
    (DEEPEST,) * 3,
    ([1, True, None, {}, "a"], [1.0, [], {}], [2**64 - 1, {}]),
)
SCHEMAS = (
    nested(lambda inner: {"not": inner}, limits.DATA_DEPTH - 3),
    nested(lambda inner: {"items": inner}, limits.DATA_DEPTH - 3),
    {"multipleOf": 5e-324},
    LOOP,
)


@pytest.mark.parametrize(
    "asked",
    [{"reduce": name} for name in ("majority", "sum", "min", "max", "intersection")]
    + [{"reduce": "majority", "schema": each} for each in SCHEMAS],
)
def test_extreme_answers_end_in_a_result(asked):
    mischief = Mischief(Random(0), GROUP)
    question = {"kind": "all_reduce", "deadline_seconds": 5, **asked}
    mischief.propose(([text_part("hello")], None))
    for values in ANSWERS:
        mischief.node.ask(api.SendPost(mischief.node.address, "?", operation=question))
        mischief.node.cooperate()
        operation = mischief.node.replies.popitem()[1].operation_id
        for name, value in zip(GROUP, values, strict=True):
            mischief.certify_without_it(
                ([data_part(value)], {"kind": "answer", "operation": operation}), name
            )
        mischief.restart()
        for _ in range(4):
            mischief.node.wait(5)
            mischief.node.cooperate()
    mischief.read()
    assert mischief.seen["result"] == len(ANSWERS)


@seeded(100)
@given(RANDOMS)
def test_an_endpoint_survives_its_router_and_registry(random):
    node, cards = Surrounded(random, ("bob",)), (card_of(ME), card_of("bob"))
    said = {
        "router": (
            wire.Challenge(1, NO_HASH),
            wire.Welcome(b"e", 1, True),
            wire.Dismissed("no"),
            wire.Delivery(1, b""),
        ),
        "registry": (
            registry_wire.Greeting(1, REGISTRY_KEY),
            *(registry_wire.Cards(id, cards[random.randrange(3) :]) for id in range(12)),
            *(registry_wire.Denied(id, "name_taken", "no") for id in range(12)),
        ),
    }
    node.tell(n.Received("registry", encode(said["registry"][0])))
    for _ in range(20):
        node.ask(random.choice((api.SendPost("agent:bob", "hi"), api.SearchAgents(), api.Register())))
        link = random.choice(list(said))
        data = encode(random.choice(said[link]))
        node.tell(n.Received(link, random.choice((data, changed(random, data)))))
        node.wait(random.choice((0, 0, 0, 11)))
    node.restart()
    assert node.ask(api.GetStatus()).card == card_of(ME)


@seeded(200)
@given(RANDOMS, st.binary())
def test_a_router_serves_the_next_agent_after_any_message(random, noise):
    router, card, keys = Hosted(lambda: Router(REGISTRY_KEY)), card_of(ME), keys_of(ME)

    def visit(link, change):
        router.tell(n.LinkUp(link))
        proof = keys.sign(
            wire.hello_hash(REGISTRY_KEY, wire.FROM_ROUTER.decode(router.sent[-1].message).nonce)
        )
        message = encode(
            wire.SignedMessage.sign(keys, card.id, (card.id,), link.encode().ljust(16), link.encode())
        )
        router.tell(n.Received(link, change(encode(wire.Hello(card, proof, b"", 0)))))
        for _ in range(3):
            router.tell(n.Received(link, change(encode(wire.Submit(0, change(message))))))
        return message

    for link in "#1", "#2", "#3":
        visit(
            link,
            lambda data: random.choice((*[data] * 5, changed(random, data), changed(random, data), noise)),
        )
        router.wait(random.choice((0, 11)))
    message = visit("#4", lambda data: data)
    assert wire.FROM_ROUTER.decode(router.sent[-1].message).message == message


@seeded(200)
@given(RANDOMS, st.text(max_size=80), st.binary())
def test_a_registry_serves_the_next_agent_after_any_message(random, text, noise):
    registry = Hosted(lambda: Registry(keys_of("registry"), ADMISSION_TOKEN))
    key = random.choice((keys_of("eve").encryption_key, bytes(32), b"\xff" * 32))
    credential = random.choice((ADMISSION_TOKEN, text, f"{text}.{text}", "9" * 200 + ".0", "²." + "0" * 64))
    questions = (
        application("eve", principal=random.choice(("Eve", text)), box=key, credential=credential),
        registry_wire.Lookup(1, ("eve", "eve")),
        registry_wire.Browse(1, text, random.choice((text, "\U0010ffff"))),
    )
    for data in map(encode, questions):
        for message in data, changed(random, data), noise:
            registry.tell(n.LinkUp("#1"))
            registry.tell(n.Received("#1", message))
    registry.restart()
    registry.tell(n.LinkUp("#2"))
    registry.tell(n.Received("#2", encode(application("zoe"))))
    assert registry_wire.FROM_REGISTRY.decode(registry.sent[-1].message).cards == (card_of("zoe"),)
