"""What goes wrong only when two things overlap, or one comes long after another."""

import msgspec

from keepers import Keepers
from liars import Liars
from sharness_protocol.communication.messages import Head
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from watched import Watched


def test_an_acknowledgment_during_a_read_in_turn_leaves_no_ghost():
    script = Watched("alice", "bob")
    for text in "12":
        script.send("bob", "agent:alice", text)
    first = script.inbox("alice")[0]["delivery_id"]
    script.ask("alice", api.ReadInbox(limit=1, in_turn=True), api.Acknowledge([first]))
    assert len(script.one("alice", api.ReadInbox(limit=1, in_turn=True)).deliveries) == 1


def test_an_approved_post_that_is_stale_says_what_it_missed():
    script = Watched("alice", "bob")
    [first] = script.send("bob", "agent:alice", "who?")
    script.take("alice")
    script.set_policy("alice", "[disclose]\nask_text = ['me']")
    [asked] = script.send("alice", "agent:bob", "me", if_last=first.post_id)
    [second] = script.send("bob", "agent:alice", "too late")
    script.one("alice", api.DecideApproval(asked.details["post_id"], True))
    failure = script.inbox("alice")[-1]
    assert (failure["reason"], failure.get("missed")) == ("stale", [second.post_id])


def test_an_invitation_that_stored_no_charter_is_given_up_too():
    liars = Liars(genesis=False)
    liars.set_policy("check = {file = 'c.py', gates = ['sign'], default = 'allow'}")
    liars.say("bob", liars.proposal(liars.record("bob", liars.post("bob"))))
    liars.now += limits.UNFINISHED_SECONDS + 1
    liars.restart()
    assert [key for key in liars.storage.rows if liars.id in key] == []


def test_a_send_that_is_being_checked_outlives_a_forget():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "hello")
    script.wait(10)
    script.set_policy("alice", "check = {file = 'c.py', gates = ['disclose'], default = 'allow'}")
    result = script.send("alice", "agent:bob", "being checked")
    script.one("alice", api.Forget("agent:bob"))
    script.judge("alice", True)
    assert isinstance(result[0], api.Sent)


def test_a_profile_can_be_removed_after_a_fast_clock_and_a_lost_store():
    script = Keepers("alice", "bob")
    script.clock_errors["alice"] = 86400
    script.one("alice", api.SetProfile("one"))
    script.clock_errors.clear()
    script.put_back("alice", {})
    script.wait(20)
    assert script.one("alice", api.SetProfile("")) is None
    assert script.one("bob", api.FindAgents("alice")).agents[0].about == ""


def test_an_answer_on_offer_does_not_fail_when_its_author_forgets_the_gather():
    liars = Liars(("bob",))
    question, due = {"kind": "gather", "deadline_seconds": 3}, int(1000 * liars.now) + 3000
    liars.commit(
        "bob", liars.post("bob", control={"kind": "request", "question": question, "deadline_at": due})
    )
    asked = msgspec.json.decode(liars.ask(api.ReadInbox()).deliveries[-1])
    [first] = liars.write([{"type": "data", "value": 1}], answers=asked["post_id"])
    liars.wait(4)
    while not liars.notes["round_changed"]:
        liars.say("bob", Head(2, ask=False))  # it is there, and its votes are on their way
        liars.wait(limits.DIRECT_DELAY)
        assert liars.now < due / 1000 + 60
    liars.say("bob", liars.page(first.proposal.signed))
    assert (liars.head[0], liars.notes["post_refused"]) == (3, 0)


def test_a_damaged_note_of_a_drop_puts_the_post_through_the_gates_again():
    script = Keepers("alice", "bob")
    script.set_policy("bob", "[process]\ndeny_text = ['secret']")
    script.say("alice", "agent:bob", "secret")
    assert script.one("bob", api.ReleaseOrDrop(release=False)) == 1
    script.damage("bob", *script.keys("bob", tables.DROPPED))
    assert script.settles() and len(script.keys("bob", tables.HELD)) == 1 and script.inbox("bob") == []


def test_a_post_cannot_be_approved_once_the_key_is_revoked_and_goes_on_waiting():
    script = Keepers("alice", "bob")
    script.set_policy("alice", "[disclose]\nask_text = ['deal']")
    [asked] = script.send("alice", "agent:bob", "deal")
    script.revoke("alice")
    assert script.one("alice", api.DecideApproval(asked.details["post_id"], True)).reason == "key_retired"
    assert len(script.keys("alice", tables.UNAPPROVED)) == 1
