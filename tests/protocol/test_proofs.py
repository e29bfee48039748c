import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sharness_protocol.communication.content import data_part, parse_content, text_part
from sharness_protocol.communication.records import Contradiction, Kind, Stance
from sharness_protocol.core import limits
from sharness_protocol.institutions.proofs import ProofError, compare, verify, write_contradiction
from signed_history import REGISTRY_KEY, History

FOUR = "alice", "bob", "carol", "dave"


def sample():
    history = History(*FOUR).add("alice", "hello", "private")
    history.excerpts[0] = replace(history.excerpts[0], posts=history.excerpts[0].posts[:1])
    data = data_part({"z": 1, "a": [{"y": 1.0, "x": True}, None, -0.0], "é": "ü"})
    history.add("bob", history.post("bob", [text_part("terms"), data], expires_at=2 * 10**12), round=2)
    history.add("bob", "skipped")
    return history.add("carol", history.post("carol", "", control={"kind": "x", "id": 0}), signers=FOUR[1:])


def contradiction(kind):
    history = History("alice", "bob").add("alice", "never committed")
    record = history.excerpts[0].record
    stances = {
        "twice": (Stance(Kind.ACTION, 0, record.hash()), Stance(Kind.ACTION, 0, bytes(32))),
        "rounds": (Stance(Kind.NEXT_ROUND, 2, bytes(32)), Stance(Kind.NEXT_ROUND, 2, record.hash(), 1)),
        "refused": (
            Stance(Kind.ACTION, 0, record.hash()),
            Stance(Kind.REFUSE, 1, record.hash(), post=record.posts[0], reason="refused"),
        ),
        "innocent": (Stance(Kind.ACTION, 0, record.hash()), Stance(Kind.ACTION, 1, bytes(32))),
    }[kind]
    statements = [history.statement("bob", stance, 0) for stance in stances]
    evidence = Contradiction(0, *statements, record if kind == "refused" else None)
    return write_contradiction(REGISTRY_KEY, history.cards, evidence)


PROOF = sample().proof(0, 1, 3)
PROOFS = [PROOF, *map(contradiction, ("twice", "rounds", "refused"))]


def checked(proof):
    return verify(proof, REGISTRY_KEY)


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def changed(proof, path, *new):
    """The proof with the value at `path` replaced or, without a new one, removed."""
    root = parent = {"": json.loads(proof)}
    *steps, last = "", *path
    for step in steps:
        parent = parent[step]
    if new:
        parent[last] = new[0]
    else:
        del parent[last]
    return json.dumps(root.get(""))


def near_misses(value):
    if isinstance(value, dict):
        return [value | {"note": "x"}, value | {"note": None}, list(value)]
    if isinstance(value, list):
        return [value[::-1], value + value[-1:], [*value, None]]
    if isinstance(value, str):
        flipped = value[:-1] + ("1" if value.endswith("0") else "0")
        return [value.upper(), value + " ", flipped, value.removeprefix("agent:"), "agent:dave"]
    return (
        [0, False]
        if value is None
        else [value + 1, -value, float(value), int(value), bool(value), str(value)]
    )


def test_the_report_says_who_wrote_what_and_who_signed():
    report = checked(PROOF)
    posts = [post for height in (0, 1, 3) for post in sample().excerpts[height].posts]
    shown = [(one.height, one.post.raw) for one in report.posts]
    assert shown == [(height, post.raw) for height, post in zip((0, 1, 3), posts, strict=True)]
    assert [one.endorsed_by for one in report.posts] == [FOUR, FOUR, FOUR[1:]]
    assert report.members.names == FOUR and not report.complete
    notices = " ".join(report.notices)
    assert "not agreement" in notices and "author's claim" in notices
    assert "1 whole record(s), and 1 post(s)" in notices
    assert b"private" not in PROOF and b"skipped" not in PROOF and b'"text": "hello"' in PROOF
    assert checked(History("alice", "bob").add("alice", "hi").add("bob", "ho").proof()).complete


@pytest.mark.parametrize("proof", PROOFS, ids=range(4))
def test_every_near_miss_and_every_removal_fails(proof):
    checked(proof)
    same = json.dumps(json.loads(proof))
    for path, value in places(json.loads(proof)):
        for edited in {changed(proof, path), *(changed(proof, path, new) for new in near_misses(value))}:
            if edited != same:
                with pytest.raises(ProofError):
                    checked(edited)
                    pytest.fail(f"a change at {path} went unnoticed")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@seed(6)
@settings(max_examples=400, deadline=None, database=None)
@given(st.sampled_from(range(len(PROOFS))), st.data())
def test_changing_any_field_fails(index, data):
    proof = PROOFS[index]
    everywhere = list(places(json.loads(proof)))
    path, old = data.draw(st.sampled_from(everywhere))
    new = data.draw(JSON | st.sampled_from([value for _, value in everywhere]))
    if json.dumps(new, sort_keys=True) != json.dumps(old, sort_keys=True):
        with pytest.raises(ProofError):
            checked(changed(proof, path, new))


@seed(6)
@settings(max_examples=100, deadline=None, database=None)
@given(st.dictionaries(st.text(max_size=3), st.dictionaries(st.text(max_size=2), st.floats(-1e300, 1e300))))
def test_any_data_survives_sorted_keys(value):
    history = History("alice", "bob").add("alice", [data_part(value)])
    report = checked(json.dumps(json.loads(history.proof()), sort_keys=True))
    assert report.posts[0].post.raw == history.excerpts[0].posts[0].raw


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_reformatted_proof_verifies(encoding):
    text = json.dumps(json.loads(PROOF), sort_keys=True, indent="\t").replace("\n", "\r\n")
    assert checked(text.encode(encoding)).posts == checked(PROOF).posts


def test_a_proof_travels_as_a_data_part_or_at_any_depth_as_text():
    assert checked(json.dumps(parse_content([data_part(json.loads(PROOF))])[0]["value"])).posts
    deepest = json.loads("[" * limits.DATA_DEPTH + "]" * limits.DATA_DEPTH)
    proof = History("alice", "bob").add("alice", [data_part(deepest)]).proof()
    assert checked(parse_content(proof.decode())[0]["text"]).complete


def two():
    return History("alice", "bob").add("alice", "hi")


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: PROOF.replace(b'"text": "hello"', b'"text": "bye", "text": "hello"'), "appears twice"),
        (lambda: PROOF.replace(b"hello", b"jello"), "not what its author signed"),
        (lambda: PROOF.replace(b"hello", rb"\ud800"), "malformed"),
        (lambda: PROOF.replace(b"bob's owner", b"the bank"), "not the Registry's"),
        (lambda: PROOF.replace(b'"version": 1', b'"version": 3'), "version 3"),
        (lambda: PROOF.replace(REGISTRY_KEY.hex().encode(), b"00" * 32), "another Registry"),
        (lambda: PROOF[:-9], "not valid JSON"),
        (lambda: b'{"a":%b%b}' % (b"[" * 100_000, b"]" * 100_000), "nested"),
        (lambda: b'{"a":' * 50 + b"1" + b"}" * 50, "nested"),
        (lambda: bytes(limits.PROOF_BYTES + 1), "larger than"),
        (lambda: contradiction("innocent"), "do not contradict"),
        (lambda: two().add("bob", "x", signers=["bob"]).proof(), "height 1: too few members"),
        (lambda: History(*FOUR).add("bob", "x", signers=FOUR[:3]).proof(), "height 0: too few members"),
        (lambda: two().add("bob", "x", previous=bytes(32)).proof(), "does not follow"),
        (lambda: two().add("bob", two().post("alice", "I owe bob")).proof(), "did not sign it"),
        (lambda: two().add("bob", "mine", two().post("alice", "I owe bob")).proof(), "did not sign it"),
        (lambda: two().add("alice", two().excerpts[0].posts[0]).proof(), "appears twice"),
        (lambda: two().add("bob", "x").proof(0, 1, 1), "repeated or out of order"),
    ],
)
def test_an_error_names_what_fails(make, problem):
    with pytest.raises(ProofError, match=problem):
        checked(make())


def test_another_registry_cannot_be_swapped_in():
    with pytest.raises(ProofError, match="not the Registry's"):
        verify(PROOF.replace(REGISTRY_KEY.hex().encode(), b"11" * 32), b"\x11" * 32)


def test_a_contradiction_names_its_signer_and_shows_no_post():
    for proof in PROOFS[1:]:
        report = checked(proof)
        assert report.signer == "bob" and "agent:bob" in report.notices[0]
        assert b"never committed" not in proof


@pytest.mark.parametrize(
    ("first", "second", "relation", "height"),
    [
        ((0, 1, 2, 3), (0, 3), "same", 3),
        ((0, 1, 2, 3), (0, 1), "first_ahead", 1),
        ((0, 2), (0, 3), "second_ahead", 2),
        ((0, 1), (0, 3), "undetermined", 0),
    ],
)
def test_comparing_proofs_of_one_history(first, second, relation, height):
    comparison = compare(checked(sample().proof(*first)), checked(sample().proof(*second)))
    assert (comparison.relation, comparison.height, comparison.signed_both) == (relation, height, ())


@pytest.mark.parametrize(("round", "faulty"), [(0, ("bob", "carol")), (1, ())])
def test_a_conflict_names_who_signed_both(round, faulty):
    one = History(*FOUR).add("alice", "hi").add("bob", "yes", signers=FOUR[:3])
    other = History(*FOUR).add("alice", "hi").add("bob", "no", signers=FOUR[1:], round=round)
    comparison = compare(checked(one.proof()), checked(other.proof()))
    assert (comparison.relation, comparison.height) == ("conflict", 1)
    assert (comparison.signed_both, comparison.faulty) == (("bob", "carol"), faulty)
    assert compare(checked(one.proof()), checked(other.add("bob", "more").proof(0, 2))).relation == "conflict"


def test_only_histories_of_one_conversation_compare():
    with pytest.raises(ProofError, match="different conversations"):
        compare(checked(PROOF), checked(two().proof()))
    with pytest.raises(ProofError, match="stands by itself"):
        compare(checked(PROOF), checked(PROOFS[1]))
