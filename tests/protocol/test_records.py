"""Each check on what a member may be handed: content, posts, records, signatures and sealed bodies."""

from random import Random

import pytest
from msgspec.structs import replace

from sharness_protocol.communication.content import as_text, data_part, parse_content, text_part, timestamp
from sharness_protocol.communication.members import Members
from sharness_protocol.communication.records import (
    NO_HASH,
    WITHDRAWAL,
    CertifiedRecord,
    Contradiction,
    Kind,
    Post,
    SignedRecord,
    Stance,
    encode_post,
    open_post,
)
from sharness_protocol.communication.sealing import BODY, Sealed, decrypt, encrypt, seal, unseal
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity.cards import issue_card
from signed_history import REGISTRY, REGISTRY_KEY, History

FOUR = "a", "b", "c", "d"
ONE, OTHER = b"1" * 32, b"2" * 32


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_content_is_taken_up_to_each_limit():
    values = nested(limits.DATA_DEPTH), -(2**63), 2**64 - 1, {"a": [1.5, None, True, "é"]}
    for content in (
        [data_part(value) for value in values],
        [text_part("x")] * limits.CONTENT_PARTS,
        [text_part("é" * (limits.CONTENT_BYTES // 2 - 1)), data_part(10)],
    ):
        assert parse_content(content) == content


@pytest.mark.parametrize(
    ("content", "reason", "cause"),
    [
        ("", "invalid_content", "text is empty"),
        ([], "invalid_content", "^content must be"),
        ({"type": "text", "text": "x"}, "invalid_content", "^content must be"),
        ([text_part("x"), text_part("x") | {"more": 1}], "invalid_content", "part 2 is malformed"),
        ([data_part(1) | {"more": 1}], "invalid_content", "part 1 is malformed"),
        ("\ud800", "invalid_content", "text is not valid Unicode"),
        ([data_part("\ud800")], "invalid_content", "data is not valid Unicode"),
        ([data_part(nested(limits.DATA_DEPTH + 1))], "invalid_content", "nested"),
        ([data_part({"a": 1, 2: 2})], "invalid_content", "key that is not a string"),
        ([data_part({"a": float("nan")})], "invalid_content", "holds nan"),
        ([data_part([2**64])], "invalid_content", "beyond 64 bits"),
        ([data_part(-(2**63) - 1)], "invalid_content", "beyond 64 bits"),
        ([data_part(b"x")], "invalid_content", "holds a bytes"),
        ([text_part("x")] * (limits.CONTENT_PARTS + 1), "too_large", "257 parts"),
        ([text_part("é" * (limits.CONTENT_BYTES // 2)), data_part(1)], "too_large", "262145 bytes"),
    ],
    ids=range(15),
)
def test_content_that_would_not_arrive_as_sent_is_refused(content, reason, cause):
    with pytest.raises(Failure, match=cause) as caught:
        parse_content(content)
    assert caught.value.reason == reason


def test_content_and_clocks_as_text():
    assert as_text([text_part("hi"), data_part({"a": [1]})]) == 'hi\n{"a":[1]}'
    assert timestamp(1001) == "1970-01-01T00:00:01.001Z"


def raw_post(**changes):
    return encode_post(replace(Post("a", bytes(22), [text_part("x")], 0), **changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"content": []}, "content must be"),
        ({"content": [text_part("")], "control": {}}, "empty"),
        ({"content": [{"text": "x", "type": "text"}]}, "canonical"),
        ({"control": {"k": "x" * (limits.CONTENT_BYTES - 7)}}, "control is too large"),
        ({"salt": bytes(23)}, "length"),
        ({"sent_at": -1}, ">= 0"),
        ({"expires_at": 253402300800000}, "Expected `int`"),
    ],
)
def test_a_peers_post_is_held_to_the_same_rules(changes, cause):
    with pytest.raises(Malformed, match=cause):
        open_post(raw_post(**changes))


def test_a_post_may_be_exactly_as_large_as_the_limits(monkeypatch):
    raw = raw_post(content=[], control={"k": "x" * (limits.CONTENT_BYTES - 8)})
    monkeypatch.setattr(limits, "POST_BYTES", len(raw))
    assert len(open_post(raw).id) == 40
    monkeypatch.setattr(limits, "POST_BYTES", len(raw) - 1)
    with pytest.raises(Malformed):
        open_post(raw)


def signed(history, signer=None, **changes):
    """The last record, changed and then signed again."""
    last = history.excerpts[-1]
    record = replace(last.record, **changes)
    signature = history.keys[signer or record.author].sign(record.hash())
    return SignedRecord(record, signature, tuple(post.raw for post in last.posts))


def started(*names):
    return History(*names or FOUR).add("a", "genesis")


def test_a_genesis_holds_exactly_the_members_cards():
    genesis = started().excerpts[0].record
    a, b, c, d = genesis.cards
    twin = issue_card(REGISTRY, "d", c.principal, c.signing_key, c.encryption_key)
    assert Members.from_genesis(REGISTRY_KEY, genesis).names == FOUR
    for changes, cause in (
        ({"height": 1}, "not a GENESIS"),
        ({"cards": (a,)}, "not a GENESIS"),
        ({"cards": (b, a, c, d)}, "out of order"),
        ({"cards": (a, b, c, twin)}, "same identity"),
        ({"cards": (a, b, c, replace(d, principal="x"))}, "not the Registry's"),
        ({"cards": (a, b, c)}, "not this conversation's"),
    ):
        with pytest.raises(Malformed, match=cause):
            Members.from_genesis(REGISTRY_KEY, replace(genesis, **changes))


def test_a_record_is_checked_in_every_field(monkeypatch):
    first, later = started(), started().add("b", "x")
    post = later.excerpts[1].posts[0]
    for record, cause in (
        (signed(first, cards=first.cards[:3]), "wrong cards"),
        (signed(first, previous=ONE), "has a previous record"),
        (signed(later, conversation=ONE), "another conversation"),
        (signed(later, cards=first.cards), "only GENESIS"),
        (signed(later, key_hash=ONE), "only GENESIS"),
        (signed(later, signer="c"), "author's signature"),
        (signed(later, signer="c", author="stranger"), "author's signature"),
        (signed(later, posts=(ONE,)), "not the record's"),
        (signed(later, author="c"), "another author"),
        (signed(started().add("b", post, post)), "repeated"),
    ):
        with pytest.raises(Malformed, match=cause):
            later.members.open_record(record)
    monkeypatch.setattr(limits, "RECORD_BYTES", len(post.raw))
    assert later.members.open_record(signed(later)).posts == [post]
    with pytest.raises(Malformed, match="too large"):
        later.members.open_record(signed(started().add("b", "xx")))


def test_a_withdrawal_is_empty_alone_after_genesis_and_only_where_one_refusal_is_not_final():
    def opens(history, content="", *others):
        history.add("a", history.post("a", content, control=WITHDRAWAL), *others)
        return history.members.open_record(signed(history))

    assert opens(started()).posts[0].post.control == WITHDRAWAL
    for case in [started(*"abc")], [History(*FOUR)], [started(), "words"], [started(), "", "another"]:
        with pytest.raises(Malformed, match="out of place"):
            opens(*case)


def test_a_statement_is_signed_by_a_member_for_its_height_and_has_no_stray_field():
    history = started()
    for stance in Stance(Kind.ACTION, limits.ROUNDS, ONE), Stance(Kind.NEXT_ROUND, 2, ONE, 1):
        history.members.check_statement(good := history.statement("a", stance, 1), 1)
    for statement, cause in (
        (history.statement("a", Stance(Kind.ACTION, limits.ROUNDS + 1, ONE), 1), "beyond"),
        (history.statement("a", Stance(Kind.NEXT_ROUND, 2, ONE, 2), 1), "not earlier"),
        (history.statement("a", Stance(Kind.DURABLE, 2, ONE, reason="x"), 1), "stray"),
        (history.statement("a", good.stance, 2), "signature is wrong"),
        (started("a", "b").statement("a", good.stance, 1), "signature is wrong"),
        (replace(good, signer="b"), "signature is wrong"),
        (replace(good, signer="stranger"), "signature is wrong"),
    ):
        with pytest.raises(Malformed, match=cause):
            history.members.check_statement(statement, 1)


@pytest.mark.parametrize("which", ["action", "durability"])
def test_each_certificate_needs_a_quorum_of_distinct_true_signatures(which):
    history = started().add("b", "x", signers="abc")
    last = history.excerpts[1]
    certified = CertifiedRecord(signed(history), last.action, last.durability)
    assert history.members.open_certified(certified).hash == last.record.hash()
    good = getattr(last, which)
    a, b, c = good.signatures
    for certificate, cause in (
        (last.action if which == "durability" else last.durability, "wrong place"),
        (replace(good, signatures=(a, b)), "too few"),
        (replace(good, signatures=(a, b, b)), "twice"),
        (replace(good, signatures=(a, b, ("d", c[1]))), "of d is wrong"),
        (replace(good, round=1), "is wrong"),
    ):
        with pytest.raises(Malformed, match=cause):
            history.members.open_certified(replace(certified, **{which: certificate}))


def test_only_what_no_honest_member_signs_is_a_contradiction():
    history = started()
    record = history.excerpts[0].record

    def holds(first, second, record=None, other_signer="a"):
        pair = history.statement("a", first, 0), history.statement(other_signer, second, 0)
        return Contradiction(0, *pair, record).holds()

    action, durable = (Stance(kind, 0, record.hash()) for kind in (Kind.ACTION, Kind.DURABLE))
    refusal = Stance(Kind.REFUSE, 1, OTHER, post=record.posts[0])
    assert holds(action, replace(refusal, round=0)) and holds(durable, replace(durable, record=NO_HASH))
    assert holds(action, refusal, record) and not holds(action, refusal, record, "b")
    for innocent in (
        (action, action),
        (action, durable),
        (durable, action),
        (action, refusal),
        (durable, refusal, record),
        (replace(action, record=OTHER), refusal, record),
        (action, replace(refusal, post=OTHER), record),
        (action, replace(refusal, kind=Kind.NEXT_ROUND), record),
    ):
        assert not holds(*innocent)


def test_a_body_opens_only_for_its_recipients_and_only_as_its_senders():
    history, random = started(), Random(0).randbytes
    a, b, c, _ = history.cards
    body, other = (seal(history.keys["a"], a, [b, c], text, random) for text in (b"secret", b"other"))
    assert unseal(history.keys["b"], body, 0) == unseal(history.keys["c"], body, 1) == b"secret"
    for reader, changed, position, cause in (
        ("d", body, 0, "does not open"),
        ("d", body, 2, "no box"),
        ("b", replace(body, sender=c), 0, "does not open"),
        ("b", replace(body, ciphertext=other.ciphertext), 0, "another body"),
    ):
        with pytest.raises(Malformed, match=cause):
            unseal(history.keys[reader], changed, position)
    keyed = encrypt(NO_HASH, ONE, a.id, b"secret", random)
    assert decrypt(keyed, ONE, a.id) == b"secret"
    for key, sender in (OTHER, a.id), (ONE, b.id):
        with pytest.raises(Malformed, match="does not decrypt"):
            decrypt(keyed, key, sender)


@pytest.mark.parametrize(
    ("nonce", "ciphertext", "box"), [(23, 16, 80), (25, 16, 80), (24, 15, 80), (24, 16, 79), (24, 16, 81)]
)
def test_the_parts_of_a_body_have_the_ciphers_lengths(nonce, ciphertext, box):
    body = Sealed(started().cards[0], bytes(24), bytes(16), (bytes(80),))
    assert BODY.decode(encode(body)) == body
    with pytest.raises(Malformed):
        BODY.decode(encode(Sealed(body.sender, bytes(nonce), bytes(ciphertext), (bytes(box),))))
