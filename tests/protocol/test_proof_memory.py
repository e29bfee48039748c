"""A file that only claims to be a proof is refused before it can take much memory."""

import json
import tracemalloc

import pytest

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.institutions.proofs import ProofError, verify
from signed_history import REGISTRY_KEY, History


def proof_of(*contents):
    history = History("alice", "bob")
    for content in contents:
        history.add("alice", history.post("alice", content))
    return history.proof()


def spoiled(place, junk):
    proof = json.loads(proof_of([text_part("hello")]))
    post = proof["records"][-1]["posts"][0]
    if place == "whole":
        proof = "JUNK"
    elif place == "data":
        post["content"] = [data_part("JUNK")]
    else:
        proof[place] = "JUNK"
    return json.dumps(proof).encode().replace(b'"JUNK"', junk)


@pytest.mark.parametrize(
    ("place", "item", "count"),
    [
        ("whole", b"[]", 2_000_000),
        ("notices", b"{}", 2_000_000),
        ("records", b"0", 4_300_000),
        ("records", b"[%b0]" % (b"[]," * 1000), 2000),
        ("data", b'{"":{"":[[]]}}', 400_000),
        ("data", '"😀%b"'.encode() % (b"a" * 1000), 9000),
    ],
    ids=["whole", "notices", "many records", "large records", "data", "text"],
)
def test_junk_is_refused_in_a_few_times_its_size(place, item, count):
    data = spoiled(place, b"[%b]" % b",".join([item] * count))
    tracemalloc.start()
    try:
        with pytest.raises(ProofError):
            verify(data, REGISTRY_KEY)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(data)
    finally:
        tracemalloc.stop()


def test_text_is_not_taken_for_values(monkeypatch):
    proof = proof_of([text_part('\\",[{:' * 40000)], [text_part(",\\\\" * 9), data_part(["\\", ","])])
    monkeypatch.setattr(limits, "PROOF_BYTES", len(proof))
    assert verify(proof, REGISTRY_KEY).coverage.complete


def test_the_densest_real_proof_is_read(monkeypatch):
    proof = proof_of([data_part([0] * 20000)])
    monkeypatch.setattr(limits, "PROOF_BYTES", len(proof))
    assert verify(proof, REGISTRY_KEY).coverage.complete


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_proof_is_read_however_it_was_saved(encoding):
    assert verify(proof_of([text_part("é😀")]).decode().encode(encoding), REGISTRY_KEY).coverage.complete
