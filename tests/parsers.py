"""The parsers of bytes from outside, each with valid samples, for Hypothesis and for fuzz/.

Each `parse_*` returns whether the bytes were accepted. Any exception that it lets out is a bug.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import msgspec
from msgspec.structs import replace
from nacl.pwhash import argon2id

import sharness_sim as sim
from sharness.cluster.invitations import read_invitation
from sharness.contract_library import SHIPPED, shipped_text
from sharness.errors import ClusterError
from sharness.keeping.backup_file import BackupReader
from sharness_protocol.communication import messages, records, router_wire, sealing
from sharness_protocol.communication.content import as_text, data_part, file_part, parse_content, text_part
from sharness_protocol.communication.records import Contradiction, Kind, Stance
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.normalization import Texts
from sharness_protocol.firewall.patterns import Patterns, check_pattern
from sharness_protocol.firewall.policy_file import parse_policy
from sharness_protocol.firewall.toml_file import TomlError
from sharness_protocol.firewall.work import TooCostly, Work
from sharness_protocol.identity import registry_wire
from sharness_protocol.identity.profiles import Profile
from sharness_protocol.identity.successions import Succession
from sharness_protocol.institutions import proofs
from sharness_protocol.institutions.summaries import summarize
from sharness_protocol.norms import schemas
from sharness_protocol.norms.contract_file import parse_contract
from sharness_sim.bug_finding.artifact import ArtifactError, ReplayArtifact
from sharness_sim.recordings.lives import Life
from signed_history import CONVERSATION_KEY, REGISTRY_KEY, History
from toy_models import rally, recorded

_SAMPLES = Path(__file__).parent / "release/samples"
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


def _saved(data, name):
    (path := Path(_scratch().name, name)).write_bytes(data)
    return path


def _refusing_with(*errors):
    def wrap(read):
        def parse(data):
            try:
                read(data)
            except errors:
                return False
            return True

        return parse

    return wrap


def _samples(*names):
    return lambda: [(_SAMPLES / name).read_bytes() for name in names]


def artifact_samples():
    path = Path(_scratch().name, "run.json")
    recorded(sim.Scenario("rally", rally)).save(path)
    return [path.read_bytes()]


@_refusing_with(ArtifactError)
def parse_artifact(data):
    ReplayArtifact.load(_saved(data, "run.json")).stream()


def parse_recording(data):
    try:
        life = Life(_saved(data, "run.rec"))
    except ArtifactError:
        return False
    return any([*life.replay()]) and not life.damage


@_refusing_with(sim.IncidentError)
def parse_incident(data):
    sim.read_incident(_saved(data, "incident.json"), "bob")


_derive_once = lru_cache(maxsize=64)(argon2id.kdf)


@_refusing_with(ClusterError)
def parse_backup(data):
    with patch.object(argon2id, "kdf", _derive_once):
        reader = BackupReader(BytesIO(data), "the backup")
        reader.unlock("café au lait")
        list(reader.entries())


@_refusing_with(ClusterError, Failure)
def parse_invitation(data):
    read_invitation(data.decode(errors="replace"))


@_refusing_with(TomlError)
def parse_policy_file(data):
    parse_policy(data.decode(errors="replace"))


@_refusing_with(TomlError)
def parse_contract_file(data):
    parse_contract(data.decode(errors="replace"))


@_refusing_with(msgspec.DecodeError, UnicodeDecodeError, RecursionError, Failure)
def parse_post_content(data):
    as_text(parse_content(msgspec.json.decode(data)))


def content_samples():
    parts = [text_part("é"), data_part({"n": [1, 2.5, None]}), file_part("a.pdf", "text/x", 1, "0" * 64)]
    return [msgspec.json.encode(parts), b'"hello"']


def parse_schema(data):
    """A schema and a value, which reach the checker only as a post's data would."""
    try:
        schema, value = msgspec.json.decode(data, type=tuple[dict, Any])
        parse_content([data_part(schema), data_part(value)])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Failure):
        return False
    usable = [
        rules for rules in (schemas.FIRST, schemas.STANDARD) if not schemas.schema_problem(schema, rules)
    ]
    for rules in usable:
        schemas.misfit(schema, value, rules)
    return bool(usable) and schemas.rules_for([schema]) is not None


def schema_samples():
    price = {"type": "number", "multipleOf": 0.01, "minimum": 0}
    item = {"type": "string", "pattern": r"^(\p{L}|[a-z0-9]){1,8}\d*$", "maxLength": 9}
    order = {
        "$defs": {"item": item},
        "properties": {"price": price, "items": {"items": {"$ref": "#/$defs/item"}, "uniqueItems": True}},
        "required": ["price"],
        "anyOf": [{"not": {"const": 1}}, {"enum": [None, [2]]}],
        "additionalProperties": False,
    }
    cases = [price, 19.99], [item, "bolt7"], [order, {"price": 1, "items": ["a", "b"]}]
    return [*map(msgspec.json.encode, cases)]


def parse_pattern(data):
    """A firewall pattern, and on the next line a text to match."""
    pattern, _, text = data.decode(errors="replace").partition("\n")
    try:
        patterns = Patterns([check_pattern(pattern)])
    except ValueError:
        return False
    with suppress(TooCostly):
        list(patterns.matching(Texts([text_part(text * 200)], Work(10**9))))
    return True


def pattern_samples():
    return [rb"(?i)\bsecret( plan)?s*\b" + b"\nSecret plan", "[^a-f]\\d{2,4}|é+.\\pL$\nx123 éé.a".encode()]


class Parser(NamedTuple):
    parse: Callable[[bytes], bool]
    samples: Callable[[], list[bytes]]
    tree: str = ""
    """`json` or `msgpack`, if a sample is one such value."""


PARSERS = {
    "wire": Parser(parse_wire, wire_samples, "msgpack"),
    "content": Parser(parse_post_content, content_samples, "json"),
    "schema": Parser(parse_schema, schema_samples, "json"),
    "proof": Parser(parse_proof, proof_samples, "json"),
    "artifact": Parser(parse_artifact, artifact_samples, "json"),
    "incident": Parser(parse_incident, _samples("v2/incident.json"), "json"),
    "recording": Parser(parse_recording, _samples("v2/recording.rec")),
    "backup": Parser(parse_backup, _samples("backup-1/bob.backup")),
    "invitation": Parser(parse_invitation, _samples("v2/invitation.txt", "v2/replacement.txt")),
    "policy": Parser(parse_policy_file, _samples("v1/state/agents/bob/policy.toml", "v2/policy.toml")),
    "contract": Parser(parse_contract_file, lambda: [shipped_text(name).encode() for name in SHIPPED]),
    "pattern": Parser(parse_pattern, pattern_samples),
}
