"""What an endpoint signs for faulty members, what it holds them to, and what it keeps against them."""

import pytest
from msgspec.structs import replace

from liars import Liars
from rooms import contract
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import (
    NO_HASH,
    WITHDRAWAL,
    Kind,
    Stance,
    open_post,
)
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint import api
from sharness_protocol.norms.contracts import to_json
from sharness_protocol.norms.controls import Decide, Propose
from sharness_sim.simulated_cluster import keys_of
from watched import leftovers, outside

VETO = "sign.deny_text = 'veto'"
SALT, ONE, OTHER = bytes(22), b"1" * 32, b"2" * 32


@pytest.fixture
def liars():
    return Liars()


def test_a_record_that_reuses_a_post_id_gets_no_answer_and_does_not_hide_the_next(liars):
    liars.commit("bob", used := liars.post("bob", "once", SALT))
    for again in used, liars.post("bob", "other words", SALT):
        assert liars.answer("bob", liars.post("bob"), again) is None
    assert liars.answer("bob", liars.post("bob")) == "ACTION"


def test_a_post_with_a_control_must_come_alone(liars):
    close = liars.post("bob", None, control={"kind": "close", "operation": "0" * 40, "phase": "answers"})
    assert liars.answer("bob", liars.post("bob"), close) is None
    assert liars.answer("bob", close) == "ACTION"


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"content": "veto", "control": {"kind": "novelty"}}, "policy"),
        ({"control": {"kind": "novelty"}}, "invalid_control"),
        ({"control": {"kind": "answer", "operation": "0" * 40}}, "operation_closed"),
        ({"expires_at": 1_900_000_000_000}, "expired"),
        ({"expires_at": 1_900_000_000_001}, "ACTION"),
        ({"content": None, "control": WITHDRAWAL}, "ACTION"),
    ],
)
def test_a_refusal_says_why(liars, fields, answer):
    liars.set_policy("sign.deny_text = 'veto|withdraw'")
    assert liars.answer("bob", liars.post("bob", **fields)) == answer


def test_a_withdrawal_passes_the_sign_gate_like_any_post(liars):
    liars.set_policy("sign.deny = 'bob'")
    assert liars.answer("bob", liars.post("bob", content=[], control={"kind": "withdraw"})) == "policy"


def test_a_refusal_stands_for_its_height_whatever_happens_to_the_policy(liars):
    liars.set_policy(VETO)
    post = liars.post("bob", "veto", SALT)
    assert liars.answer("bob", post) == "policy"
    liars.set_policy("")
    liars.restart()
    assert liars.answer("bob", liars.post("bob", "same id", SALT), round=1) is None
    assert liars.answer("bob", post, round=1) == "policy"
    liars.commit("carol", liars.post("carol"))
    assert liars.answer("bob", post) == "ACTION"


@pytest.mark.parametrize("between", [False, True])
def test_an_approval_stands_for_its_height_even_after_another_record_was_signed(liars, between):
    post = liars.post("bob", "veto")
    assert liars.answer("bob", post) == "ACTION"
    if between:
        assert liars.answer("bob", liars.post("bob"), round=1) == "ACTION"
    liars.set_policy(VETO)
    liars.restart()
    assert liars.answer("bob", post, round=2) == "ACTION"
    assert liars.answer("bob", post, liars.post("bob", "veto too"), round=3) == "policy"


def test_the_gate_is_asked_about_a_post_once_at_each_height(liars):
    liars.set_policy("sign.posts_per_minute = 3")
    posts = [liars.post("bob") for _ in range(2)]
    for round in range(4):
        assert liars.answer("bob", *posts, round=round) == "ACTION"
    liars.commit("carol", liars.post("carol"))
    assert liars.answer("bob", *posts) == "policy"


def test_one_answer_a_round_survives_a_restart_and_nothing_of_it_outlives_the_height(liars):
    first, second = liars.post("bob"), liars.post("bob")
    assert liars.answer("bob", first) == "ACTION"
    liars.restart()
    assert liars.answer("bob", second) is None
    assert liars.answer("bob", second, round=1) == "ACTION"
    liars.restart()
    liars.commit("carol", liars.post("carol"))
    assert [key for key in leftovers(liars.storage) if key.startswith(b"live/")] == []


def evidence(liars):
    found = [contradiction for _, contradiction in outside(liars.storage).contradictions(liars.id)]
    assert all(each.holds() for each in found) and liars.notes["contradiction_kept"] == len(found)
    return sorted(each.first.signer for each in found)


def test_one_contradiction_is_kept_for_each_member_and_only_a_signed_one(liars):
    for signer, record in ("bob", ONE), ("bob", OTHER), ("bob", bytes(32)), ("carol", ONE), ("carol", ONE):
        liars.vote(signer, Kind.ACTION, 0, record)
    forged = liars.statement("bob", 1, Stance(Kind.ACTION, 0, OTHER))
    liars.say("bob", Bundle(1, None, (replace(forged, signer="carol"),)))
    assert evidence(liars) == ["bob"]


@pytest.mark.parametrize(("refused", "caught"), [(0, ["carol"]), (1, [])])
def test_signing_a_post_that_one_has_refused_is_a_contradiction(liars, refused, caught):
    posts = liars.post("bob"), liars.post("bob")
    liars.vote("carol", Kind.REFUSE, 0, ONE, posts[refused], "policy")
    liars.say("bob", Bundle(9, None, ()))
    liars.say("bob", liars.page(liars.record("bob", posts[0]), round=1))
    assert (liars.head[0], evidence(liars)) == (2, caught)


def pending(liars):
    """Makes Alice send, and returns her post and a function that gives the answer."""
    liars.tell(n.Request(0, api.SendPost(liars.address, "mine", timeout=3000)))
    [signed] = [bundle.proposal.signed for bundle, _ in liars.heard(Bundle) if bundle.proposal]
    return signed, lambda: liars.replies.get(0)


def test_only_true_refusals_by_more_than_f_members_fail_a_post(liars):
    signed, answer = pending(liars)
    [post], record = signed.posts, signed.record.hash()
    liars.vote("bob", Kind.REFUSE, 0, record, post, "expired")
    liars.vote("bob", Kind.REFUSE, 1, record, post, "expired")
    liars.vote("dave", Kind.REFUSE, 1, record, b"another post", "policy")
    forged = liars.statement("bob", 1, Stance(Kind.REFUSE, 0, record, post=digest("post", post)))
    liars.say("bob", Bundle(1, None, (replace(forged, signer="dave"),)))
    assert answer() is None
    liars.vote("carol", Kind.REFUSE, 0, record, post, "contract")
    assert (answer().reason, answer().message) == ("refused", "agent:bob, agent:carol refused to sign it")
    liars.wait(10)
    assert not any(bundle.proposal for bundle, _ in liars.heard(Bundle))


@pytest.mark.parametrize(("kept", "caught"), [(2, ["bob", "carol"]), (1, ["carol"])])
def test_those_who_failed_a_post_are_caught_if_it_appears_after_all(liars, monkeypatch, kept, caught):
    monkeypatch.setattr(limits, "KEPT_REFUSALS", kept)
    signed, _ = pending(liars)
    for name in "bob", "carol":
        liars.vote(name, Kind.REFUSE, 0, signed.record.hash(), signed.posts[0], "policy")
    liars.restart()
    liars.say("bob", Bundle(9, None, ()))
    liars.say("bob", liars.page(signed, round=1))
    assert evidence(liars) == caught
    assert [key for key in leftovers(liars.storage) if key.startswith(b"live/")] == []


def test_a_member_that_refused_and_was_outvoted_has_done_no_wrong(liars):
    liars.set_policy(VETO)
    liars.commit("bob", liars.post("bob", "veto"))
    assert (liars.notes["refuse_signed"], evidence(liars)) == (1, [])


def test_refusals_of_a_post_that_is_not_proposed_just_now_still_count(liars):
    signed, _ = pending(liars)
    liars.answer("bob", liars.post("bob"))
    liars.tell(n.LinkDown("router"))
    for round, name in enumerate(("bob", "carol", "dave")):
        liars.vote(name, Kind.REFUSE, round, ONE, signed.posts[0], "policy_all")
    assert liars.ask(api.GetStatus()).outbox == []


@pytest.mark.parametrize(("expires_in", "seconds"), [(None, 5), (9, 5), (2.5, 2.5)])
def test_a_request_tells_its_members_when_it_expires(liars, expires_in, seconds):
    operation = {"kind": "all_gather", "deadline_seconds": 5}
    liars.ask(api.SendPost(liars.address, "?", expires_in=expires_in, operation=operation))
    [raw] = liars.heard(Bundle)[0][0].proposal.signed.posts
    assert open_post(raw).post.expires_at == 1000 * (liars.now + seconds)


def test_a_contradiction_is_kept_with_its_cards_even_if_genesis_never_commits():
    liars = Liars(genesis=False)
    record = liars.record("bob", liars.post("bob", "a post"))
    lies = tuple(liars.statement("bob", 0, Stance(Kind.ACTION, 0, hashed)) for hashed in (ONE, OTHER))
    liars.say("carol", liars.proposal(record))  # not hers to propose, so it gets no answer
    for lie in lies:
        liars.say("bob", Bundle(0, None, (lie,)))
    assert [cards for cards, _ in outside(liars.storage).contradictions()] == [liars.cards]


def test_genesis_and_no_other_record_brings_a_key():
    def answered(liars, bundle, **changes):
        liars.say("bob", replace(bundle, proposal=replace(bundle.proposal, **changes)))
        return bool(liars.heard(Bundle))

    liars = Liars(genesis=False)
    signed = liars.record("bob", liars.post("bob"))
    record = replace(signed.record, key_hash=NO_HASH)
    keyless = replace(signed, record=record, signature=keys_of("bob").sign(record.hash()))
    genesis = liars.proposal(signed)
    assert not answered(liars, genesis, signed=keyless, key=None) and not answered(liars, genesis, key=ONE)
    assert answered(liars, genesis)
    liars = Liars()
    assert not answered(liars, liars.proposal(liars.record("bob", liars.post("bob"))), key=ONE)


def test_under_a_contract_every_post_must_come_alone(liars):
    liars.set_policy("contracts.accept_from = 'bob'")
    free = contract(open={"moves": [{"name": "say", "role": "chair", "to": "open"}]})
    proposal = liars.post("bob", None, control=to_json(Propose(free, {"chair": ["bob"], "floor": ["bob"]})))
    liars.say("bob", bundle := liars.proposal(liars.record("bob", proposal)))
    liars.endorse(bundle.proposal)
    liars.cooperate()
    for name in "carol", "dave":
        liars.commit(name, liars.post(name, None, control=to_json(Decide(open_post(proposal).id, "accept"))))
    assert liars.answer("bob", liars.post("bob"), liars.post("bob")) is None
    assert liars.answer("bob", liars.post("bob")) == "ACTION"
