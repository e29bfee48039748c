"""The parsers of bytes from outside, each with valid samples, for Hypothesis and for fuzz/.

Each `parse_*` returns whether the bytes were accepted. Any exception that it lets out is a bug.
"""

import tempfile
from functools import cache
from pathlib import Path

from msgspec.structs import replace

import sharness_sim as sim
from sharness_protocol.communication import messages, records, router_wire, sealing
from sharness_protocol.communication.records import Contradiction, Kind, Stance
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.identity import registry_wire
from sharness_protocol.identity.profiles import Profile
from sharness_protocol.identity.successions import Succession
from sharness_protocol.institutions import proofs
from sharness_protocol.institutions.summaries import summarize
from sharness_sim.bug_finding.artifact import ArtifactError, ReplayArtifact
from signed_history import CONVERSATION_KEY, REGISTRY_KEY, History
from toy_models import rally, recorded

_WIRE = (
    router_wire.TO_ROUTER.decode,
    router_wire.FROM_ROUTER.decode,
    router_wire.SIGNED_MESSAGE.decode,
    registry_wire.TO_REGISTRY.decode,
    registry_wire.FROM_REGISTRY.decode,
    sealing.BODY.decode,
    messages.BUNDLE.decode,
    messages.LETTER.decode,
    records.CERTIFIED_RECORD.decode,
    records.open_post,
)


def _history():
    history = History("alice", "bob").add("alice", "hello")
    data = [{"type": "data", "value": {"n": [1, 2.5, None, "é"]}}]
    control = {"kind": "answer", "operation": "0" * 40}
    return history.add("bob", history.post("bob", data, expires_at=2**41, control=control))


def wire_samples():
    history = _history()
    card, keys, last = history.cards[0], history.keys["alice"], history.excerpts[-1]
    signed = records.SignedRecord(last.record, bytes(64), tuple(post.raw for post in last.posts))
    vote = history.statement("bob", Stance(Kind.ACTION, 0, last.record.hash()), 1)
    bundle = messages.Bundle(1, messages.Proposal(0, signed), (vote,))
    certified = records.CertifiedRecord(signed, last.action, last.durability)
    letter = messages.Letter(("alice", "bob"), messages.Page(1, (encode(certified),), 2, CONVERSATION_KEY))
    sealed = sealing.seal(keys, card, history.cards, encode(bundle), bytes)
    message = router_wire.SignedMessage.sign(keys, card.id, (card.id,), bytes(16), encode(sealed))
    values = (
        *(bundle, certified, letter, sealed, message),
        router_wire.Hello(card, bytes(64), b"epoch", 1),
        router_wire.Delivery(1, encode(message)),
        messages.Letter(("alice", "bob"), messages.Reminder(bytes(16), 1)),
        messages.Letter(("alice", "bob"), messages.Chunk(bytes(32), 0, b"data")),
        router_wire.Retire((succession := Succession(card, card, 1, bytes(64), b"", bytes(64)),)),
        registry_wire.News(1, 0, (succession, registry_wire.Lost.sign(keys, card, bytes(16))), bytes(32), 2),
        registry_wire.Publish(1, Profile.sign(keys, card, "about", 1)),
        registry_wire.Lookup(1, ("alice",)),
        registry_wire.Cards(1, history.cards),
    )
    placed = replace(last.posts[0].post, place=records.Place("thread", "0" * 40))
    return [*map(encode, values), last.posts[0].raw, encode(placed)]


def parse_wire(data):
    accepted = False
    for decode in _WIRE:
        try:
            decode(data)
            accepted = True
        except Malformed:
            pass
    return accepted


def proof_samples():
    history = _history()
    votes = (history.statement("bob", Stance(Kind.ACTION, 0, bytes([n]) * 32), 1) for n in (1, 2))
    return [
        history.proof(),
        proofs.write_contradiction(REGISTRY_KEY, history.cards, Contradiction(1, *votes)),
    ]


def parse_proof(data):
    try:
        return bool(summarize(proofs.verify(data, REGISTRY_KEY)))
    except proofs.ProofError:
        return False


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def artifact_samples():
    path = Path(_scratch().name, "run.json")
    recorded(sim.Scenario("rally", rally)).save(path)
    return [path.read_bytes()]


def parse_artifact(data):
    path = Path(_scratch().name, "run.json")
    path.write_bytes(data)
    try:
        ReplayArtifact.load(path).stream()
    except ArtifactError:
        return False
    return True


PARSERS = {
    "wire": (parse_wire, wire_samples),
    "proof": (parse_proof, proof_samples),
    "artifact": (parse_artifact, artifact_samples),
}
