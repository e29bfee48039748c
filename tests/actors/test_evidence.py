import pytest
import trio

from sharness.history.proof_export import export_contradictions, export_proof
from sharness.runtime.sqlite import SqliteDisk, StoreReader
from sharness_protocol.communication.records import CertifiedRecord, Contradiction, Kind, SignedRecord, Stance
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode, ordinal
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.rows import Charter, Mark, Summary
from sharness_protocol.firewall.policy import parse_policy
from sharness_protocol.institutions.proofs import verify
from signed_history import CONVERSATION_KEY, REGISTRY_KEY, History

HISTORY = (
    History("alice", "bob").add("alice", "opening").add("bob", "offer", "my salary").add("alice", "deal")
)
IDS = {post.post.content[0]["text"]: post.id for one in HISTORY.excerpts for post in one.posts}
UNBORN = History("alice", "bob", "mallory")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    conversation = HISTORY.members.id
    head = HISTORY.excerpts[-1].record.hash()
    votes = [UNBORN.statement("mallory", Stance(Kind.ACTION, 0, byte * 32), 0) for byte in (b"1", b"2")]
    rows = {
        tables.SUMMARIES.prefix + b"agent:bob": Summary(conversation, ("alice", "bob"), 3, head, 4, 0),
        tables.CHARTER.key(b"", conversation): Charter(HISTORY.cards, CONVERSATION_KEY),
        tables.MARKS.key(tables.mark_name(conversation, "ff" * 20)): Mark(2, bytes(32), "refused"),
        tables.CHARTER.key(b"", UNBORN.members.id): Charter(UNBORN.cards, CONVERSATION_KEY),
        tables.EVIDENCE.prefix + UNBORN.members.id + b"mallory": Contradiction(0, *votes),
    }
    for height, one in enumerate(HISTORY.excerpts):
        signed = SignedRecord(one.record, one.signature, tuple(post.raw for post in one.posts))
        rows[tables.RECORDS.key(ordinal(height), conversation)] = CertifiedRecord(
            signed, one.action, one.durability
        )
        rows |= {
            tables.MARKS.key(tables.mark_name(conversation, post.id)): Mark(height) for post in one.posts
        }
    path = tmp_path_factory.mktemp("evidence") / "store.db"
    with SqliteDisk(path) as disk:
        trio.run(disk.run, [Write(1, {key: encode(value) for key, value in rows.items()})])
        with StoreReader(path) as reader:
            yield reader


def export(reader, address="Agent: Bob", **selection):
    return export_proof(reader, "alice", address, registry_key=REGISTRY_KEY, **selection)


@pytest.mark.parametrize(
    ("selection", "texts"),
    [
        ({}, list(IDS)),
        ({"first": 2}, ["deal"]),
        ({"last": 0}, ["opening"]),
        ({"first": 1, "last": 99}, ["offer", "my salary", "deal"]),
        ({"post_ids": [IDS["deal"], f" {IDS['offer'].upper()}\n"]}, ["offer", "deal"]),
        ({"post_ids": [IDS["opening"]]}, ["opening"]),
    ],
)
def test_a_proof_shows_the_selected_posts_and_no_others(reader, selection, texts, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1)  # one record to a page
    exported = export(reader, **selection)
    report = verify(exported.proof, REGISTRY_KEY)
    assert [one.post.id for one in report.posts] == [IDS[text] for text in texts]
    assert exported.posts == len(texts)
    assert [text for text in IDS if f'"{text}"'.encode() in exported.proof] == texts
    assert CONVERSATION_KEY.hex().encode() not in exported.proof


def test_the_disclose_gate_withholds_posts(reader):
    withhold = parse_policy("[disclose]\ndeny_text = ['salary']").disclose.proof_refusal
    exported = export(reader, withhold=withhold)
    assert exported.withheld == {IDS["my salary"]: "disclose.deny_text: pattern 1"}
    assert b"salary" not in exported.proof and not verify(exported.proof, REGISTRY_KEY).complete
    with pytest.raises(Failure) as caught:
        export(reader, withhold=withhold, post_ids=[IDS["my salary"]])
    assert caught.value.reason == "blocked"


@pytest.mark.parametrize(
    ("selection", "reason"),
    [
        ({"address": "agent:carol"}, "unknown_conversation"),
        ({"post_ids": ["nonsense"]}, "unknown_post"),
        ({"post_ids": ["00" * 20]}, "unknown_post"),
        ({"post_ids": ["ff" * 20]}, "unknown_post"),
        ({"post_ids": [IDS["deal"]], "first": 1}, "invalid_range"),
        ({"first": 3}, "invalid_range"),
        ({"first": -1}, "invalid_range"),
    ],
)
def test_a_bad_selection_is_refused(reader, selection, reason):
    with pytest.raises(Failure) as caught:
        export(reader, **selection)
    assert caught.value.reason == reason


@pytest.mark.parametrize("limit", [100, 4000])
def test_a_proof_too_large_to_verify_is_not_written(reader, monkeypatch, limit):
    monkeypatch.setattr(limits, "PROOF_BYTES", limit)
    with pytest.raises(Failure, match="export a range"):
        export(reader)


def test_a_contradiction_exports_without_a_genesis_or_the_key(reader):
    [found] = export_contradictions(reader, "alice", registry_key=REGISTRY_KEY)
    assert (found.address, found.signer) == ("group:alice,bob,mallory", "mallory")
    assert verify(found.proof, REGISTRY_KEY).signer == "mallory"
    assert CONVERSATION_KEY.hex().encode() not in found.proof
    assert export_contradictions(reader, "alice", "group:bob,mallory", registry_key=REGISTRY_KEY) == [found]
    assert export_contradictions(reader, "alice", "agent:bob", registry_key=REGISTRY_KEY) == []
