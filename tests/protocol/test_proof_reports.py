"""What a verified proof is said to show, in figures and in words, and why one is refused."""

import json

import pytest
from msgspec.structs import replace

from sharness_protocol.communication.content import data_part
from sharness_protocol.communication.records import Contradiction, Kind, Stance
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.institutions.proofs import Coverage, ProofError, compare, verify, write_contradiction
from sharness_protocol.institutions.summaries import summarize, summarize_comparison
from signed_history import REGISTRY_KEY, History

ONE, OTHER = b"1" * 32, b"2" * 32


def checked(proof):
    return verify(proof, REGISTRY_KEY)


def talk(*texts):
    history = History("a", "b")
    for text in texts:
        history.add("a", text)
    return history


def test_coverage_counts_what_is_left_out():
    history = talk("one").add("b", "two", "three").add("a", "four")
    assert checked(history.proof()).coverage == Coverage(2, 4, 0, 0, 15)
    assert "Nothing is left out" in checked(history.proof()).notices[2]
    skipping = checked(history.proof(0, 2))
    history.excerpts[1] = replace(history.excerpts[1], posts=history.excerpts[1].posts[1:])
    hiding = checked(history.proof())
    assert (skipping.coverage, hiding.coverage) == (Coverage(2, 2, 0, 1, 10), Coverage(2, 3, 1, 0, 15))
    assert not skipping.complete and not hiding.complete


def test_a_summary_shows_each_post_with_its_signers():
    history = talk("hi")
    summary = summarize(checked(history.add("b", history.post("b", "", control={"kind": "x"})).proof()))
    assert (summary["kind"], summary["complete"]) == ("history", True)
    assert [post.get("control", "none") for post in summary["posts"]] == ["none", {"kind": "x"}]
    assert summary["posts"][0]["signed_by"] == summary["posts"][0]["stored_by"] == ["agent:a", "agent:b"]


def test_the_order_of_keys_is_written_only_where_it_is_not_sorted():
    def order(value):
        return json.loads(talk([data_part(value)]).proof())["records"][0]["posts"][0].get("key_order")

    assert order({"a": 1, "b": {"c": 1}}) is None
    assert order([{"z": 1}, {"b": 1, "a": {"x": 1, "y": 2}}]) == "1,0 0,1"


def evidence(first, second, record=None):
    history = talk("hi")
    pair = (history.statement("b", stance, 3) for stance in (first, second))
    return write_contradiction(REGISTRY_KEY, history.cards, Contradiction(3, *pair, record))


@pytest.mark.parametrize(
    ("second", "fields"),
    [
        (Stance(Kind.CARRY, 2, OTHER), {}),
        (Stance(Kind.REFUSE, 2, ONE, post=OTHER), {"post": OTHER.hex(), "reason": ""}),
        (Stance(Kind.REFUSE, 2, ONE, 0, reason="policy"), {"staged": 0, "post": "", "reason": "policy"}),
    ],
)
def test_rival_statements_are_written_in_one_order_with_the_fields_that_they_use(second, fields):
    first = Stance(Kind.ACTION, 2, ONE)
    proof = evidence(first, second)
    assert proof == evidence(second, first)
    [shown] = [each for each in json.loads(proof)["statements"] if each["kind"] == second.kind]
    assert {key: shown[key] for key in ("staged", "post", "reason") if key in shown} == fields
    summary = summarize(checked(proof))
    assert (summary["kind"], summary["signer"], summary["height"]) == ("contradiction", "agent:b", 3)
    assert "two different statements" in summary["notices"][0]


def test_an_endorsement_comes_before_the_refusal_that_contradicts_it():
    record = talk("hi").excerpts[0].record
    proof = evidence(
        Stance(Kind.ACTION, 9, record.hash()), Stance(Kind.REFUSE, 0, ONE, post=record.posts[0]), record
    )
    assert "both endorsed a record and refused" in checked(proof).notices[0]


def edited(change):
    proof = json.loads(talk([data_part({"b": 1, "a": 2})], "more").proof())
    change(proof)
    return json.dumps(proof)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda proof: proof.update(format="x"), 'lacks "format"'),
        (lambda proof: proof.update(kind="x"), "neither history nor"),
        (lambda proof: proof.update(version="v" * 99), "version 'v{19}, and"),
        (lambda proof: proof.pop("members"), "^members: the field 'members' is missing"),
        (lambda proof: proof["members"].pop(), "2 to 32 members"),
        (lambda proof: proof.update(members=proof["members"] * 16), "repeated"),
        (lambda proof: proof.update(members=proof["members"] * 17), "2 to 32 members"),
        (lambda proof: proof["members"][0].update(id="xyz"), "'id' is not hexadecimal"),
        (lambda proof: proof["records"].clear(), "not GENESIS"),
        (lambda proof: proof["records"].pop(0), "not GENESIS"),
        (lambda proof: proof["records"][1].pop("previous"), r"records\[1\]: the field 'previous' is missing"),
        (lambda proof: proof["records"][0]["posts"][0].update(key_order="0,0"), "does not have the keys"),
        (lambda proof: proof["records"][1].update(hash=""), r"^\$.records\[1\].hash is not what"),
        (lambda proof: proof.update({"x" * 99: 1}), r"'x{80}' of \$ is not proven"),
        (lambda proof: proof.pop("notices"), r"'notices' of \$ is missing"),
    ],
    ids=range(15),
)
def test_an_error_names_the_field(change, problem):
    with pytest.raises(ProofError, match=problem) as caught:
        checked(edited(change))
    assert caught.value.reason == "invalid_proof"


def test_a_proof_is_an_object_and_one_size_limit_holds_for_writing_and_reading(monkeypatch):
    with pytest.raises(ProofError, match="not a JSON object"):
        checked("[]")
    monkeypatch.setattr(limits, "PROOF_BYTES", len(talk("hi").proof()))
    assert checked(talk("hi").proof()).complete
    with pytest.raises(Failure, match="export a range"):
        talk("hi!").proof()


def test_a_comparison_says_where_histories_part_and_who_is_to_blame():
    def summary(first, second):
        return summarize_comparison(compare(checked(first), checked(second)))["summary"]

    ours, theirs = talk("hi", "yes", "1", "2"), talk("hi", "no", "1", "2")
    both = "Signed for both versions: agent:a, agent:b. Did so in one round, a fault: agent:a, agent:b."
    assert summary(ours.proof(), theirs.proof()) == f"The proofs conflict at height 1. {both}"
    assert summary(ours.proof(0, 1), theirs.proof(0, 2)) == (
        "The proofs conflict at height 1. Export both with that height to see who signed each version."
    )
    assert summary(ours.proof(), ours.proof(0, 1)).endswith("height 1, and the first goes on to 3.")
    assert summary(ours.proof(0, 1), ours.proof()).endswith("height 1, and the second goes on to 3.")
    assert summary(ours.proof(0, 3), ours.proof(0, 1)).endswith("again, with height 1.")
    with pytest.raises(ProofError, match="stands by itself"):
        compare(
            checked(evidence(Stance(Kind.ACTION, 0, ONE), Stance(Kind.ACTION, 0, OTHER))),
            checked(ours.proof()),
        )
