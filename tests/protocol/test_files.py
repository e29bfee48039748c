"""Files between endpoints."""

from hashlib import sha256
from random import Random

import pytest

from colluders import Surrounded
from keepers import FOUR, GROUP, Keepers
from sharness_protocol.communication.content import file_part, parse_content, text_part
from sharness_protocol.communication.messages import Chunk, WantChunk
from sharness_protocol.communication.records import OpenPost, Post, make_salt
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from watched import reason

PIECE = limits.FILE_CHUNK_BYTES
BIG = Random(0).randbytes(6 * PIECE + 1)


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.say("alice", "agent:bob", "hello")
    script.take("bob")
    return script


def upload(script, name, data, media_type="application/pdf"):
    result = None
    for start in range(0, max(len(data), 1), PIECE):
        last = start + PIECE >= len(data)
        result = script.one(name, api.PutFile(data[start : start + PIECE], last, result and result.upload))
    assert result.sha256 == sha256(data).hexdigest()
    return [file_part("../quote.pdf", media_type, result.size, result.sha256)]


def download(script, name, part):
    pieces = [
        script.one(name, api.ReadFile(part["sha256"], i)) for i in range(max(1, -(-part["size"] // PIECE)))
    ]
    return next((one.reason for one in pieces if reason(one) != "sent"), None) or b"".join(
        p.data for p in pieces
    )


def send(script, name, to, content):
    result = script.send(name, to, content, timeout=3000)
    script.wait(10)
    return result


@pytest.mark.parametrize("data", [b"", b"x", BIG[:PIECE], BIG], ids=len)
def test_a_file_arrives_whole_and_the_delivery_has_only_its_description(pair, data):
    content = upload(pair, "alice", data)
    assert reason(send(pair, "alice", "agent:bob", content)[0]) == "sent"
    assert pair.take("bob")[0]["content"] == content and download(pair, "bob", content[0]) == data
    assert pair.settles()


def test_a_transfer_resumes_and_the_receivers_own_posts_pass_it(pair):
    content, chunks = upload(pair, "alice", BIG), iter(range(100))
    pair.lose = lambda recipient, label: label.endswith(": chunk") and next(chunks, 9) >= 3
    sent = send(pair, "alice", "agent:bob", content)
    assert sent == [None] and pair.take("bob") == []
    pair.say("bob", "agent:alice", "meanwhile")
    pair.lose = lambda recipient, label: False
    pair.said.clear()
    pair.restart("bob")
    pair.wait(30)
    assert reason(sent[0]) == "sent" and download(pair, "bob", content[0]) == BIG
    assert pair.said.count("alice: chunk") == 4


@pytest.mark.parametrize(("files", "turns"), [([BIG], 3), ([b"one", b"two"], 3)], ids=["large", "several"])
@pytest.mark.parametrize("first", [True, False])
def test_files_and_the_post_behind_them_arrive_though_the_two_are_never_up_together(files, turns, first):
    pair = Keepers("alice", "bob")
    if not first:
        pair.say("alice", "agent:bob", "hello")
        pair.take("bob")
    content = [part for data in files for part in upload(pair, "alice", data)]
    pair.crash("bob")
    pair.send("alice", "agent:bob", content)
    pair.send("alice", "agent:bob", "behind it")
    for leaves, comes in ([("alice", "bob"), ("bob", "alice")] * turns)[:-1]:
        pair.wait(5)
        pair.crash(leaves)
        pair.start(comes)
    assert [each["content"] for each in pair.inbox("bob")] == [content, [text_part("behind it")]]
    assert [download(pair, "bob", part) for part in content] == files


def test_a_member_that_was_away_gets_it_from_another():
    four = Keepers(*FOUR)
    four.say("alice", GROUP, "hello")
    four.crash("dave")
    content = upload(four, "alice", BIG)
    assert reason(send(four, "alice", GROUP, content)[0]) == "sent"
    four.crash("alice")
    four.start("dave")
    four.wait(1)
    assert download(four, "dave", content[0]) == "pending"
    four.wait(60)
    assert download(four, "dave", content[0]) == BIG


@pytest.mark.parametrize(
    "rule",
    ["max_mib = 1", "deny_types = 'Application/*'", "allow_types = ['text/plain']", "mib_per_sender = 1.55"],
)
def test_the_firewall_refuses_before_a_byte_is_fetched(pair, rule):
    assert reason(send(pair, "alice", "agent:bob", upload(pair, "alice", b"small"))[0]) == "sent"
    pair.set_policy("bob", f"[files]\n{rule}")
    assert reason(send(pair, "alice", "agent:bob", upload(pair, "alice", BIG))[0]) == "refused"
    assert pair.decisions("bob")[0][2].startswith(f"files.{rule.split()[0]}")
    assert len(pair.keys("bob", tables.CHUNKS)) == 1


def test_a_held_posts_file_is_the_owners_alone_until_it_is_released(pair):
    pair.set_policy("bob", "[process]\ndeny_text = ['poison']")
    [part] = content = upload(pair, "alice", BIG)
    send(pair, "alice", "agent:bob", [text_part("poison"), part])
    pair.put_back("bob", pair.backup("bob"), "restored")
    pair.wait(10)
    assert pair.take("bob") == [] and download(pair, "bob", part) == "unknown_file"
    assert reason(send(pair, "bob", "agent:alice", content)[0]) == "unknown_file"
    assert pair.one("bob", api.ReadFile(part["sha256"], owner=True)).data == BIG[:PIECE]
    assert pair.one("bob", api.ReleaseOrDrop(True, None, "agent:alice")) == 1
    assert download(pair, "bob", part) == BIG


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_disclose_gate_reads_a_text_file_across_its_pieces_whatever_it_is_called(pair, encoding):
    pair.set_policy("alice", "[disclose]\ndeny_text = ['merger']\nask_text = ['purchase']")
    for word, outcome in ("merger", "blocked"), ("purchase", "pending"), ("nothing", "sent"):
        data = ("." * (PIECE - 3) + word).encode(encoding)
        assert reason(send(pair, "alice", "agent:bob", upload(pair, "alice", data))[0]) == outcome


def test_a_post_needs_a_file_that_is_here_and_an_upload_its_pieces_in_order(pair, monkeypatch):
    [part] = upload(pair, "alice", b"abc")
    for wrong in {"size": 4}, {"sha256": "0" * 64}:
        assert reason(send(pair, "alice", "agent:bob", [part | wrong])[0]) == "unknown_file"
    assert reason(pair.one("alice", api.PutFile(b"short", False))) == "invalid_request"
    begun = pair.one("alice", api.PutFile(BIG[:PIECE], False))
    pair.restart("alice")
    assert reason(pair.one("alice", api.PutFile(b"", True, begun.upload))) == "invalid_request"
    monkeypatch.setattr(limits, "FILE_BYTES", 2)
    assert reason(pair.one("alice", api.PutFile(b"abc", True))) == "too_large"
    pair.wait(limits.UNSENT_FILE_SECONDS + 1)
    pair.restart("alice")
    assert pair.keys("alice", tables.CHUNKS) == []


def test_uploads_are_few_and_unsent_ones_take_bounded_room(pair, monkeypatch):
    monkeypatch.setattr(limits, "UPLOADS", 1)
    monkeypatch.setattr(limits, "UNSENT_FILE_BYTES", 2 * PIECE)
    begun = pair.one("alice", api.PutFile(BIG[:PIECE], False))
    assert reason(pair.one("alice", api.PutFile(b"x", True))) == "overloaded"
    pair.wait(limits.UPLOAD_IDLE + 1)
    content = upload(pair, "alice", BIG[: 2 * PIECE])
    assert reason(pair.one("alice", api.PutFile(b"", True, begun.upload))) == "invalid_request"
    assert reason(pair.one("alice", api.PutFile(b"x", True))) == "overloaded"
    assert len(pair.keys("alice", tables.CHUNKS)) == 2
    send(pair, "alice", "agent:bob", content)
    assert download(pair, "alice", upload(pair, "alice", b"x")[0]) == b"x"


def test_reading_needs_a_hash_and_a_piece_that_exists(pair):
    [part] = upload(pair, "alice", b"abc")
    for hashed, index in ("xyz", 0), (part["sha256"][2:], 0), (part["sha256"], 1), (part["sha256"], -1):
        assert reason(pair.one("alice", api.ReadFile(hashed, index))) == "invalid_request"


def test_a_file_waits_in_the_outbox_for_as_long_as_its_peer_sleeps_and_goes_a_week_after_a_failure(pair):
    pair.crash("bob")
    content = upload(pair, "alice", b"abc")
    send(pair, "alice", "agent:bob", content)
    pair.set_policy("bob", "[files]\nmax_mib = 0")
    for rows in 1, 0:
        pair.wait(limits.UNSENT_FILE_SECONDS + 1)
        pair.restart("alice")
        assert len(pair.keys("alice", tables.CHUNKS)) == rows
        pair.start("bob")


def test_a_post_whose_author_has_lost_its_file_fails(pair):
    pair.crash("bob")
    sent = send(pair, "alice", "agent:bob", upload(pair, "alice", BIG))
    del pair.storage["alice"].rows[pair.keys("alice", tables.CHUNKS)[1]]
    pair.start("bob")
    assert "could not get its file" in sent[0].message


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": ""},
        {"name": "a\nb"},
        {"name": "x" * 256},
        {"media_type": "pdf"},
        {"size": -1},
        {"size": True},
        {"sha256": "0"},
        {"more": 1},
    ],
    ids=str,
)
def test_a_description_is_checked(wrong):
    part = file_part("x" * 255, " Text/Plain; charset=utf-8", limits.FILE_BYTES, "A" * 64)
    assert (part["media_type"], part["sha256"]) == ("text/plain", "a" * 64)
    assert parse_content([part] * limits.FILES_PER_POST)
    for content in (
        [part | wrong],
        [part] * (limits.FILES_PER_POST + 1),
        [part | {"size": limits.FILE_BYTES + 1}],
    ):
        with pytest.raises(Failure):
            parse_content(content)


def test_forgetting_drops_a_file_once_no_conversation_has_it():
    script = Keepers("alice", "bob", "carol")
    content = upload(script, "alice", BIG)
    for to in "agent:bob", "agent:carol":
        send(script, "alice", to, content)
    script.one("alice", api.Forget("agent:bob"))
    assert download(script, "alice", content[0]) == BIG
    script.one("alice", api.Forget("agent:carol"))
    assert (
        download(script, "alice", content[0]) == "unknown_file" and script.keys("alice", tables.CHUNKS) == []
    )


def test_a_file_that_every_member_has_forgotten_stops_being_awaited(pair):
    content = upload(pair, "alice", BIG)
    send(pair, "alice", "agent:bob", content)
    pair.one("alice", api.Forget("agent:bob"))
    pair.damage("bob", pair.keys("bob", tables.CHUNKS)[2])
    pair.wait(5)
    assert download(pair, "bob", content[0]) == "pending" and pair.settles()
    assert download(pair, "bob", content[0]) == "unknown_file"


def test_lost_and_damaged_files_come_back_from_a_peer(pair):
    content = upload(pair, "alice", BIG)
    send(pair, "alice", "agent:bob", content)
    pair.put_back("alice", {})
    pair.wait(20)
    pair.damage("bob", pair.keys("bob", tables.CHUNKS)[2])
    assert download(pair, "bob", content[0]) == "pending"
    pair.wait(20)
    assert download(pair, "bob", content[0]) == download(pair, "alice", content[0]) == BIG


def test_a_burst_of_requests_reads_only_a_few_chunks(pair):
    content = upload(pair, "alice", BIG)
    pair.lose = lambda recipient, label: label == "bob: wantchunk"
    send(pair, "alice", "agent:bob", content)
    pair.stored.clear()
    pair.tell("alice", *[n.Received("router", pair._lost["alice", "bob: wantchunk"])] * 50)
    reads = [key for one in pair.stored["alice"] if isinstance(one, n.Read) for key in one.keys]
    assert sum(key.startswith(tables.CHUNKS.prefix) for key in reads) == 2 * limits.FILE_CHUNKS_AHEAD


def test_knowing_a_hash_gets_a_peer_nothing_and_wrong_bytes_are_refused():
    alice = Surrounded(Random(0), ("bob",))
    secret = alice.ask(api.PutFile(b"secret", True))
    file, part = bytes.fromhex(secret.sha256), file_part("a", "text/plain", 6, secret.sha256)
    post = OpenPost.of(Post("bob", make_salt(1, bytes(16)), [part], 1))
    alice.say("bob", alice.proposal(alice.record("bob", post.raw)))
    alice.say("bob", WantChunk(file, 0))
    said = [tapped.message for one in alice.sent if (tapped := alice._tap.submitted(one.message))]
    assert Chunk(file, 0, None) in said and WantChunk(file, 0) in said
    alice.say("bob", Chunk(file, 0, b"guess!"))
    assert alice.notes["refuse_signed"] == 1 and len(tables.CHUNKS.all(alice.storage.rows)) == 1
