"""Neither an outage nor a member's trick changes what an operation or a contract comes to."""

import pytest

from liars import Liars
from sharness.contract_library import load_contract
from sharness_protocol.communication.records import Kind
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.credentials import issue
from watched import Watched, data, reason

NAMES = "alice", "bob", "carol", "dave"
ROOM = "group:" + ",".join(NAMES)
SEALED = {"kind": "all_reduce", "reduce": "max", "sealed": True}


def of_kind(script, name, kind):
    return [each for each in script.inbox(name) if each["kind"] == kind]


def ask(script, name, to, seconds, **question):
    return script.send(name, to, "bids?", operation=question | {"deadline_seconds": seconds})[0].operation_id


@pytest.mark.parametrize(
    ("size", "victim", "deadline", "outage"),
    [(4, "router", 3600, 12), (4, "router", 5, 500), (3, "alice", 5, 500), (4, "dave", 3600, 500)],
)
def test_an_outage_leaves_out_no_sealed_answer(size, victim, deadline, outage):
    script, room = Watched(*NAMES[:size]), "group:" + ",".join(NAMES[:size])
    id = ask(script, "alice", room, deadline, **SEALED)
    for name in script.names[1:-1]:
        script.send(name, room, data(100), answers=id)
    reveals = f" h{script.records('alice') + 1} "
    script.lose = lambda to, label: reveals in label
    script.send(script.names[-1], room, data(900), answers=id)
    script.crash(victim)
    script.lose = lambda to, label: False
    script.wait(outage)
    script.start(victim)
    script.wait(60)
    assert [(each["value"], each["unrevealed"]) for each in of_kind(script, "bob", "result")] == [(900, [])]


def test_a_gather_counts_an_answer_that_its_author_saw_certified_in_time():
    """Bob's votes arrive apart, as those of the first release do, and alice restarts between them."""
    liars = Liars(("bob",))
    liars.ask(api.SendPost(liars.address, "?", operation={"kind": "gather", "deadline_seconds": 10}))
    [id] = (each.post_id for each in liars.ask(api.ReadOutbox()))
    liars.cooperate()
    signed = liars.record("bob", liars.post("bob", data(7), control={"kind": "answer", "operation": id}))
    liars.say("bob", liars.proposal(signed))
    liars.vote("bob", Kind.ACTION, 0, signed.record.hash())
    liars.now += 11
    liars.restart()
    liars.wait(1)
    assert b'"value":7' in liars.ask(api.ReadInbox()).deliveries[-1]


@pytest.fixture
def auction():
    script = Watched(*NAMES)
    cast = {"seller": ["dave"], "bidders": list(NAMES[:3])}
    id = script.one("dave", api.ProposeContract(ROOM, load_contract("sealed-auction"), cast)).post_id
    for name in NAMES[:3]:
        script.one(name, api.DecideContract(ROOM, "accept", id))
    return script


def test_a_backdated_call_still_gives_the_time_that_the_contract_promises(auction):
    auction.clock_errors["dave"] = -9.8
    id = ask(auction, "dave", ROOM, 10, **SEALED)
    auction.send("carol", ROOM, data(1), answers=id)
    auction.wait(7)
    assert reason(auction.send("alice", ROOM, data(500), answers=id)[0]) == "sent"
    auction.wait(60)
    assert of_kind(auction, "bob", "result")[0]["value"] == 500


def test_one_motion_does_not_end_an_auction_in_mid_bidding(auction):
    id = ask(auction, "dave", ROOM, 3600, **SEALED)
    auction.one("dave", api.DecideContract(ROOM, "end"))
    for name, bid in ("alice", 5), ("bob", 6), ("carol", 7):
        auction.wait(1000)
        auction.send(name, ROOM, data(bid), answers=id)
    [result] = of_kind(auction, "bob", "result")
    assert result["value"] == 7
    assert not any(
        "nobody moved" in each["content"][0]["text"] for each in of_kind(auction, "bob", "contract")
    )


def test_a_move_that_an_outage_held_up_goes_before_the_timeout(auction):
    auction.one("alice", api.DecideContract(ROOM, "end"))
    auction.crash("router")
    call = auction.send("dave", ROOM, "bids?", operation=SEALED | {"deadline_seconds": 3600}, timeout=3600)
    auction.crash("dave")
    auction.wait(400)
    auction.start("router")
    auction.wait(limits.RECONNECT_DELAY_MAX)
    auction.start("dave")
    auction.wait(60)
    assert call == [None] and of_kind(auction, "bob", "request")[0]["contract"]["name"] == "sealed-auction"


def test_an_answer_that_a_schema_dictates_issues_no_credential():
    script = Watched("alice", "issuer", "mallory")
    script.set_policy("alice", "[rely]\ncredentials = [{claim = 'student', issuer = 'agent:issuer'}]")
    room, credential = "group:alice,issuer,mallory", issue("student", "mallory")
    id = ask(script, "mallory", room, 60, kind="all_gather", schema={"const": credential["value"]})
    assert reason(script.send("issuer", room, [credential], answers=id)[0]) == "sent"
    script.send("mallory", "agent:alice", "held")
    script.send("issuer", "agent:alice", [credential])
    script.send("mallory", "agent:alice", "passes")
    texts = [each["content"][0].get("text") for each in script.inbox("alice")]
    assert "passes" in texts and "held" not in texts
