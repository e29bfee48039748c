"""What one careless agent, one stranger or one slow link must not be able to do to an endpoint."""

import pytest

import script as scripts
from script import Script
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.router_wire import STRIDE, Delivery, SignedMessage
from sharness_protocol.communication.sealing import encrypt
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import Settings
from sharness_protocol.endpoint.store import tables
from sharness_protocol.norms.schemas import FIRST, misfit, schema_problem
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of, keys_of

LARGE = "x" * limits.CONTENT_BYTES


def test_a_schema_that_is_too_deep_once_wrapped_is_refused_when_sent():
    schema = {}
    for _ in range(limits.DATA_DEPTH - 1):
        schema = {"not": schema}
    script = Script("alice", "bob")
    operation = {"kind": "all_gather", "deadline_seconds": 5, "schema": schema}
    assert script.send("alice", "agent:bob", "?", operation=operation)[0].reason == "invalid_content"
    assert script.send("alice", "agent:bob", "still fine")[0].post_id


@pytest.mark.parametrize(
    "schema",
    [
        {
            "$defs": {"a": {"const": {"patternProperties": {"^(a+)+$": {}}}}, "a/const": {}},
            "$ref": "#/$defs/a/const",
        },
        {"allOf": [{}] * 5400},
        {"allOf": [True] * 3000},
    ],
)
def test_a_schema_that_could_run_for_long_is_refused(schema):
    assert schema_problem(schema, FIRST)


def test_work_on_each_item_counts():
    assert "too many steps" in misfit({"allOf": [{"items": {}}] * 100}, [0] * 8000, FIRST)


def test_a_reconnect_sends_one_window_at_a_time():
    peers = [f"peer{number}" for number in range(12)]
    script = Script("alice", *peers)
    script.crash("router")
    results = [script.send("alice", f"agent:{peer}", LARGE) for peer in peers]
    alice, bursts = script.nodes["alice"], []

    class Measured:
        def handle(self, event, now):
            effects = alice.handle(event, now)
            bursts.append(sum(len(effect.message) for effect in effects if isinstance(effect, n.Send)))
            return effects

    script.nodes["alice"] = Measured()
    script.start("router")
    script.wait(5)
    assert all(result[0].post_id for result in results)
    assert limits.SEND_WINDOW_BYTES <= max(bursts) < limits.SEND_WINDOW_BYTES + len(LARGE) + STRIDE


def test_two_names_for_one_identity_cannot_cut_a_sender_off(monkeypatch):
    def settings(name):
        holder = name.rstrip("12")
        return Settings(name, holder, keys_of(holder), REGISTRY_KEY, ADMISSION_TOKEN)

    monkeypatch.setattr(scripts, "settings_of", settings)
    script = Script("alice", "bob", "twin1", "twin2")
    assert script.send("alice", "group:twin1,twin2", "hello")[0].reason == "invalid_address"
    assert script.send("alice", "agent:bob", "hello")[0].post_id


def test_dead_peers_cannot_fill_the_outbox_for_the_living(monkeypatch):
    monkeypatch.setattr(limits, "OUTBOX_POSTS", 128)
    monkeypatch.setattr(limits, "CONVERSATION_OUTBOX_POSTS", 64)
    script = Script("alice", "bob", "carol", "dave")
    for name in ("carol", "dave"):
        script.crash(name)
        assert script.ask("alice", *[api.SendPost(f"agent:{name}", "hello")] * 65)[-1].reason == "overloaded"
    assert script.send("alice", "agent:bob", "hello")[0].post_id


def test_a_slow_check_gets_through_two_authors_batches():
    script = Script("alice", "bob", "carol")
    script.send("alice", "group:bob,carol", "genesis")
    script.set_policy(
        "carol", '[check]\nfile = "x.py"\ngates = ["sign"]\ndeadline_seconds = 3\ndefault = "allow"'
    )
    script.crash("router")
    for name in ("alice", "bob"):
        script.ask(name, *[api.SendPost("group:alice,bob,carol", name)] * 15)
    script.start("router")
    script.wait(200)
    assert len(script.inbox("carol")) == 31


def test_a_denied_sender_cannot_reach_the_agent_by_a_result():
    script = Script("alice", "bob")
    script.set_policy("bob", '[process]\ndeny = ["agent:alice"]')
    script.send("alice", "agent:bob", "?", operation={"kind": "all_gather", "deadline_seconds": 1})
    script.wait(10)
    assert [delivery["kind"] for delivery in script.inbox("alice")] == ["result"]
    assert script.inbox("bob") == []


def test_two_false_claims_of_a_later_height_are_each_checked_once():
    script = Script("alice", "bob", "carol")
    script.send("alice", "group:bob,carol", "genesis")
    id = conversation_id(REGISTRY_KEY, script.names)
    key = tables.CHARTER.decode(script.storage["bob"].rows[tables.CHARTER.key(b"", id)]).key
    everyone = tuple(card_of(name).id for name in script.names)

    def claim(liar):
        body = encrypt(id, key, card_of(liar).id, encode(Bundle(9, None, ())), bytes)
        signed = SignedMessage.sign(keys_of(liar), card_of(liar).id, everyone, bytes(16), encode(body))
        return n.Received("router", encode(Delivery(1, encode(signed))))

    script.lose = lambda to, label: script.said.count("alice: fetch") > 20  # ends the loop, if there is one
    script.tell("alice", claim("bob"), claim("carol"))
    script.wait(60)
    assert script.said.count("alice: fetch") == 2
    assert script.quiet
