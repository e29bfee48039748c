"""Proofs of threads, files and revoked keys, and proofs at their limits."""

import json

import pytest

from sharness_protocol.communication.content import data_part, file_part
from sharness_protocol.communication.records import Contradiction, Kind, Place, Stance
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.successions import Succession, rotation_hash
from sharness_protocol.institutions import proof_file
from sharness_protocol.institutions.proofs import (
    ProofError,
    compare,
    verify,
    write_contradiction,
    write_history,
)
from sharness_protocol.institutions.summaries import summarize, summarize_comparison
from signed_history import REGISTRY, REGISTRY_KEY, History

POST = "ab" * 20


class Rekeyed(History):
    def __init__(self):
        super().__init__("a", "b")
        self.line, self.last = [], dict(self.members.cards)
        self.add("a", "first")

    def change(self, name, how):
        old, keys = self.last[name], Keys(b"key %d" % len(self.line))
        new = how != "revoked" and issue_card(
            REGISTRY, name, old.principal, keys.signing_key, keys.encryption_key
        )
        consent = self.keys[name].sign(rotation_hash(REGISTRY_KEY, old, new.id)) if how == "rotated" else None
        self.line.append(Succession.issue(REGISTRY, old, new or None, len(self.line), consent, b""))
        if new:
            self.keys[name], self.last[name] = keys, new
        return self

    def proof(self):
        return write_history(REGISTRY_KEY, self.excerpts, self.line)


def summary(proof):
    return summarize(verify(proof, REGISTRY_KEY))


@pytest.mark.parametrize(
    ("content", "place", "version"),
    [
        ("plain", {}, 1),
        ("hi", {"thread": "plans"}, 2),
        ("hi", {"reply_to": POST, "if_last": POST}, 2),
        ([file_part("a.txt", "text/plain", 3, "0" * 64)], {}, 2),
    ],
)
def test_a_place_or_a_file_is_proven_and_takes_the_later_version(content, place, version):
    history = History("a", "b").add("a", "first")
    post = history.post("b", content, place=Place(**place) if place else None)
    proof = json.loads(history.add("b", post).proof())
    report = summary(json.dumps(proof, sort_keys=True))
    assert proof["version"] == version and list(report)[1:4] == ["conversation", "members", "notices"]
    assert "key_changes" not in report and report["posts"][1] == {
        "post_id": post.id,
        "height": 1,
        "sender": "agent:b",
        "sent_at": "2030-03-17T17:46:40.124Z",
        "content": post.post.content,
        **place,
        "signed_by": ["agent:a", "agent:b"],
        "stored_by": ["agent:a", "agent:b"],
    }
    proof["records"][1]["posts"][0]["thread"] = "another"
    with pytest.raises(ProofError, match="not what its author signed"):
        summary(json.dumps(proof))


def test_each_members_changes_are_told_apart_and_a_revocation_has_no_card():
    history = (
        Rekeyed().change("b", "revoked").change("b", "replaced").change("a", "rotated").change("a", "rotated")
    )
    report = summary(history.add("a", "later").proof())
    a, b = (history.last[name].id.hex() for name in "ab")
    changes = [(one["address"], one["change"], one["card"]) for one in report["key_changes"]]
    assert changes[1:] == [
        ("agent:a", "rotated", a),
        ("agent:b", "revoked", None),
        ("agent:b", "replaced", b),
    ]
    rotation, replacement = report["notices"][4:]
    assert rotation.startswith(f"agent:a rotated its key 2 time(s), up to the card {a}.")
    assert f"replaced the key of agent:b, first with the card {b}." in replacement


def test_a_change_that_no_signature_needs_is_left_out():
    history = Rekeyed().change("a", "replaced").add("a", "later").change("b", "rotated")
    assert summary(history.proof())["key_changes"] == [
        {
            "address": "agent:a",
            "change": "replaced",
            "earlier_card": history.cards[0].id.hex(),
            "card": history.last["a"].id.hex(),
        }
    ]
    pair = [history.statement("a", Stance(Kind.ACTION, 0, bytes([each] * 32)), 2) for each in (1, 2)]
    report = summary(
        write_contradiction(REGISTRY_KEY, history.cards, Contradiction(2, *pair, None), history.line)
    )
    assert (report["cards"], len(report["key_changes"])) == ([history.last["a"].id.hex()], 1)


def test_a_contradiction_under_first_keys_names_no_cards():
    history = Rekeyed()
    pair = [history.statement("a", Stance(Kind.ACTION, 0, bytes([each] * 32)), 2) for each in (1, 2)]
    proof = write_contradiction(
        REGISTRY_KEY, history.cards, Contradiction(2, *pair, None), history.change("a", "rotated").line
    )
    assert json.loads(proof)["version"] == 1 and b'"card"' not in proof and "cards" not in summary(proof)


@pytest.mark.parametrize("change", [{"address": "agent:c"}, {"principal": "another"}])
def test_a_change_of_key_must_be_a_members(change):
    proof = json.loads(Rekeyed().change("a", "replaced").add("a", "later").proof())
    proof["successions"][0]["old"] |= change
    with pytest.raises(ProofError, match="successions: one is of no member"):
        summary(json.dumps(proof))


def test_one_limit_on_changes_of_key_holds_for_writing_and_reading(monkeypatch):
    history = Rekeyed().change("a", "rotated").change("a", "rotated").add("a", "later")
    monkeypatch.setattr(limits, "PROOF_SUCCESSIONS", 2)
    proof = history.proof()
    assert len(summary(proof)["key_changes"]) == 2
    monkeypatch.setattr(limits, "PROOF_SUCCESSIONS", 1)
    with pytest.raises(Failure, match="at most 1 changes of key"):
        history.proof()
    with pytest.raises(ProofError, match="more than 1"):
        summary(proof)


def test_a_comparison_gives_addresses():
    ours, theirs = (verify(Rekeyed().add("a", text).proof(), REGISTRY_KEY) for text in ("yes", "no"))
    found = summarize_comparison(compare(ours, theirs))
    assert found["signed_both"] == found["faulty"] == ["agent:a", "agent:b"]


@pytest.mark.parametrize(
    ("limit", "most", "text"),
    [
        ("_PIECE_BYTES", 9, b'{"a":"b"}'),
        ("_PIECE_VALUES", 4, b'{"a":[1,2]}'),
        ("_PIECE_VALUES", 5, b'{"a":[",:\\",",[],{}]}'),
    ],
)
def test_a_piece_of_a_proof_may_be_as_large_as_a_record_and_no_larger(monkeypatch, limit, most, text):
    monkeypatch.setattr(proof_file, limit, most)
    assert proof_file.load(text) == (json.loads(text), [])
    monkeypatch.setattr(proof_file, limit, most - 1)
    with pytest.raises(Malformed, match="more than a record can"):
        proof_file.load(text)


def test_a_string_that_spans_chunks_is_still_a_string(monkeypatch):
    monkeypatch.setattr(proof_file, "_PIECE_VALUES", 4)
    for chunk in range(1, 9):
        monkeypatch.setattr(proof_file, "_CHUNK", chunk)
        assert proof_file.load(b'{"a":",,,,,,,,,","b":",,"}')[0] == {"a": "," * 9, "b": ",,"}
        with pytest.raises(Malformed, match="more than a record can"):
            proof_file.load(b'{"a":",,,,,,,,,","b":[0]}')


def test_a_file_has_no_more_values_than_the_largest_proof_has_lines(monkeypatch):
    monkeypatch.setattr(limits, "PROOF_BYTES", 16 * 20)
    assert len(proof_file.load(json.dumps({"records": [0] * 21}))[1]) == 21
    with pytest.raises(Malformed, match="more values than a proof can"):
        proof_file.load(json.dumps({"records": [0] * 22}))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_the_deepest_post_fits_and_nothing_deeper_does():
    proof = json.loads(History("a", "b").add("a", [data_part(nested(limits.DATA_DEPTH))]).proof())
    assert summary(json.dumps(proof))["complete"]
    proof["records"][0]["posts"][0]["content"][0]["value"] = nested(limits.DATA_DEPTH + 1)
    for deep in json.dumps(proof), json.dumps({"a": nested(limits.PROOF_DEPTH)}), "[" * 10**6:
        with pytest.raises(ProofError, match="nested more than"):
            summary(deep)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"records":[1],"records":[2]}', "appears twice in one object"),
        ('{"a":[1],"records":[1]}', "its records appear twice"),
        (f'{{"{"x" * 99}":1,"{"x" * 99}":2}}', "the key 'x{80}' appears twice"),
    ],
    ids=range(3),
)
def test_nothing_may_be_said_twice(text, problem):
    with pytest.raises(Malformed, match=problem):
        proof_file.load(text)


def test_a_replacement_needs_no_line_before_it():
    history = Rekeyed().change("a", "rotated").change("a", "replaced").add("a", "later")
    del history.line[0]
    assert [one["change"] for one in summary(history.proof())["key_changes"]] == ["replaced"]
