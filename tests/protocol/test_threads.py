"""Threads, replies, `if_last`, and contracts that govern one thread."""

from random import Random

import pytest
from msgspec.structs import replace

from colluders import Surrounded
from keepers import FOUR, GROUP, Keepers
from sharness_protocol.communication.content import text_part
from sharness_protocol.communication.records import OpenPost, Place, Post, encode_post, make_salt, open_post
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.sending.drafts import parse_thread
from sharness_protocol.norms.contracts import Contract, Move, State
from watched import data, reason

HAGGLE = Contract(
    version=1,
    name="haggle",
    start="open",
    roles={"side": "many"},
    states={
        "open": State(moves=(Move(name="agree", role="side", to="done", schema={"type": "integer"}),)),
        "done": State(final=True),
    },
)


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.say("alice", "agent:bob", "hello")
    script.take("bob")
    return script


@pytest.fixture
def four():
    script = Keepers(*FOUR)
    script.say("alice", GROUP, "hello")
    return script


def post(script, name, to, content, **params):
    result = script.send(name, to, content, **params)
    script.wait(5)
    return result[0]


def test_a_reply_joins_its_thread_and_labels_are_read_as_people_type_them(pair):
    first = post(pair, "alice", "agent:bob", "offer", thread="  Deal  Caf\u00e9 ")
    post(pair, "alice", "agent:bob", "again", thread="deal cafe\u0301")
    post(pair, "bob", "agent:alice", "no", reply_to=first.post_id.upper())
    assert [one["thread"] for one in pair.take("bob")] == ["deal caf\u00e9"] * 2
    [reply] = pair.take("alice")
    assert (reply["thread"], reply["reply_to"]) == ("deal caf\u00e9", first.post_id)
    for params, why in (
        ({"reply_to": first.post_id, "thread": "other"}, "invalid_content"),
        ({"reply_to": "0" * 40}, "unknown_post"),
        ({"if_last": "0" * 20}, "invalid_content"),
        ({"thread": "x" * 65}, "invalid_content"),
        ({"thread": "a\x1bb"}, "invalid_content"),
    ):
        assert reason(post(pair, "bob", "agent:alice", "x", **params)) == why
    assert "thread" not in (post(pair, "alice", "agent:bob", "plain", thread=" ") and pair.take("bob")[0])


def test_labels_that_look_alike_are_one():
    assert parse_thread("STRASSE\u200b 5") == parse_thread("\ufeffStraße  5") == "strasse 5"


def test_a_key_stands_for_its_thread_too(pair):
    sent = post(pair, "alice", "agent:bob", "x", key="k", thread="one")
    assert post(pair, "alice", "agent:bob", "x", key="k", thread="One") == sent
    assert reason(post(pair, "alice", "agent:bob", "x", key="k", thread="two")) == "key_conflict"


def test_a_label_passes_the_gates(pair):
    pair.set_policy("alice", "[disclose]\ndeny_text = ['merger']")
    pair.set_policy("bob", "[process]\ndeny_text = ['obey']")
    assert reason(post(pair, "alice", "agent:bob", "x", thread="the merger")) == "blocked"
    post(pair, "alice", "agent:bob", "x", thread="obey me")
    assert (pair.take("bob"), len(pair.held("bob"))) == ([], 1)


def test_a_plain_post_has_the_bytes_of_the_first_release_and_an_empty_place_is_refused():
    plain = Post("bob", make_salt(1, bytes(16)), [text_part("x")], 1)
    assert encode_post(plain) == encode(("bob", plain.salt, plain.content, 1, None, None))
    assert open_post(encode_post(replace(plain, place=Place("t")))).post.thread == "t"
    for raw in (
        encode_post(replace(plain, place=Place())),
        encode_post(replace(plain, place=Place("\n"))),
        b"\x97" + encode_post(plain)[1:] + b"\xc0",
    ):
        with pytest.raises(Malformed):
            open_post(raw)


@pytest.mark.parametrize("size", [3, 4])
def test_exactly_one_of_racing_replies_is_certified_and_the_others_learn_of_it(size):
    script, to = Keepers(*FOUR[:size]), "group:" + ",".join(FOUR[:size])
    asked = post(script, "alice", to, "who?", thread="task")
    script.crash("router")
    results = [script.send(name, to, f"me, {name}", if_last=asked.post_id) for name in FOUR[1:size]]
    post(script, "alice", to, "elsewhere", thread="other")
    script.start("router")
    script.wait(20)
    [winner] = [result for [result] in results if reason(result) == "sent"]
    losers = [(result.reason, result.details["missed"]) for [result] in results if result is not winner]
    assert losers == [("stale", [winner.post_id])] * (size - 2)
    late = post(script, "alice", to, "me too", if_last=asked.post_id)
    assert late.details["missed"] == [winner.post_id]
    assert reason(post(script, "alice", to, "thanks", if_last=winner.post_id)) == "sent" and script.settles()


def test_a_later_post_of_the_same_record_counts_as_missed(pair):
    first, second = pair.ask("alice", *(api.SendPost("agent:bob", text) for text in "ab"))
    assert post(pair, "bob", "agent:alice", "x", if_last=first.post_id).details["missed"] == [second.post_id]
    assert reason(post(pair, "bob", "agent:alice", "x", if_last=second.post_id)) == "sent"
    assert reason(post(pair, "bob", "agent:alice", "y", if_last=second.post_id)) == "sent"


def test_a_member_refuses_a_false_if_last_whatever_its_author_says():
    alice = Surrounded(Random(0), ("bob", "carol"))

    def propose(author, number, place=None):
        said = OpenPost.of(Post(author, make_salt(number, bytes(16)), [text_part("x")], 1, place=place))
        alice.say(author, bundle := alice.proposal(alice.record(author, said.raw)))
        return said, bundle

    first, genesis = propose("bob", 1)
    alice.endorse(genesis.proposal)
    alice.endorse(propose("carol", 2)[1].proposal)
    propose("bob", 3, Place(if_last=first.id))
    assert (alice.head[0], alice.notes["refuse_signed"]) == (2, 1)


def test_too_far_back_is_stale(pair, monkeypatch):
    monkeypatch.setattr(limits, "LOOKBACK_BYTES", 10)
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 10)
    first = post(pair, "alice", "agent:bob", "a")
    post(pair, "alice", "agent:bob", "b", thread="other")
    assert reason(post(pair, "bob", "agent:alice", "x", if_last=first.post_id)) == "stale"


def test_a_member_that_has_never_checked_in_is_named_and_others_do_not_sign_past_it(four):
    del four.storage["registry"].rows[b"life/dave"]
    four.crash("dave")
    failure = post(four, "alice", GROUP, "x", thread="t")
    assert failure.reason == "unsupported" and failure.message.startswith("agent:dave must upgrade")
    four.put_back("alice", four.backup("alice") | {b"upgraded/dave": b""})
    assert reason(post(four, "alice", GROUP, "x", thread="t")) == "unsupported"
    question = {"kind": "all_gather", "deadline_seconds": 60, "schema": {"multipleOf": 0.01}}
    assert reason(post(four, "alice", GROUP, "price?", operation=question)) == "unsupported"
    assert reason(post(four, "alice", GROUP, "plain")) == "sent"


def test_a_group_that_has_upgraded_judges_schemas_by_the_standard_rules(four):
    question = {"kind": "all_gather", "deadline_seconds": 60, "schema": {"multipleOf": 0.01}}
    asked = post(four, "alice", GROUP, "price?", operation=question, thread="prices")
    for name in FOUR[1:]:
        assert reason(post(four, name, GROUP, data(19.99), answers=asked.operation_id)) == "sent"
    assert [(one["kind"], one["thread"]) for one in four.take("alice")] == [("result", "prices")]


def test_contracts_govern_their_own_threads_and_leave_the_rest_free(pair):
    ids = {}
    for thread in "bolts", "nuts":
        cast = {"side": ["agent:alice", "agent:bob"]}
        ids[thread] = pair.one("alice", api.ProposeContract("agent:bob", HAGGLE, cast, thread=thread)).post_id
        assert reason(pair.one("bob", api.DecideContract("agent:alice", "accept", ids[thread]))) == "sent"
    pair.restart("alice", "bob")
    assert reason(post(pair, "alice", "agent:bob", "invoice 17 is overdue")) == "sent"
    assert reason(post(pair, "alice", "agent:bob", "chat", thread="bolts")) == "blocked"
    assert reason(post(pair, "alice", "agent:bob", data(5), thread="bolts")) == "sent"
    assert reason(post(pair, "alice", "agent:bob", "chat", thread="bolts")) == "sent"
    contracts = pair.one("bob", api.ReadContracts("agent:alice"))
    assert (contracts["in_force"], list(contracts["threads"])) == (None, ["nuts"])
    told = [(one.get("event"), one.get("thread")) for one in pair.take("bob") if one["kind"] == "contract"]
    assert told[-1] == ("ended", "bolts")
    for name, to in ("alice", "agent:bob"), ("bob", "agent:alice"):
        pair.one(name, api.DecideContract(to, "end", thread="Nuts"))
    assert pair.one("bob", api.ReadContracts("agent:alice")) == {"in_force": None, "proposed": []}
    assert pair.settles()


def test_a_thread_is_no_way_round_a_contract_on_the_whole_conversation(pair):
    cast = {"side": ["agent:alice", "agent:bob"]}
    id = pair.one("alice", api.ProposeContract("agent:bob", HAGGLE, cast)).post_id
    pair.one("bob", api.DecideContract("agent:alice", "accept", id))
    assert reason(post(pair, "alice", "agent:bob", "chat", thread="side")) == "blocked"
    assert (
        reason(pair.one("alice", api.ProposeContract("agent:bob", HAGGLE, cast, thread="side"))) == "blocked"
    )


def test_agents_are_found_by_name_principal_and_profile_across_a_new_key(four):
    def find(words, **params):
        return [one.address[6:] for one in four.one("alice", api.FindAgents(words, **params)).agents]

    assert four.one("bob", api.SetProfile(" Sells  steel bolts\nin Z\u00fcrich ")) is None
    four.rotate("bob")
    four.revoke("dave")
    assert (find("zurich, BOLTS"), find("carol's"), find("")) == (
        ["bob"],
        ["carol"],
        ["alice", "bob", "carol"],
    )
    assert four.one("alice", api.FindAgents(limit=1)).cursor == "alice" and find(
        "", after="alice", limit=1
    ) == ["bob"]
    assert reason(four.one("bob", api.SetProfile("x" * 501))) == "too_large"
    four.set_policy("alice", "[process]\ndeny_text = ['steel']")
    assert find("bolts") == []
