"""What a send meets on its way into the outbox: threads, files, members' cards, the owner and the norms."""

import pytest
from msgspec.structs import replace

from keepers import FOUR, GROUP, Keepers
from liars import Liars
from lone_parts import told
from rooms import contract
from sharness_protocol.communication.content import file_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from watched import TRIO, data, reason

BOB, PIECE = "agent:bob", limits.FILE_CHUNK_BYTES
WORDS = "[disclose]\ndeny_text = ['merger', '\u5408\u4f75']\nask_text = ['purchase']\n"
CHECK = "[check]\nfile = 'x.py'\ngates = ['disclose']\ndefault = 'deny'\n"
GATHER = {"kind": "gather", "deadline_seconds": 60}
POLL = {"kind": "all_gather", "deadline_seconds": 60}
NOBODYS = "0" * 40
TERMS = contract(open={"moves": [{"name": "close", "role": "chair", "to": "done"}]})
CAST = {"chair": ["alice"], "floor": ["bob"]}


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.send("alice", BOB, "hello")
    script.take("bob")
    return script


def send(script, content="x", to=BOB, **params):
    return script.send("alice", to, content, **params)[0]


def upload(script, data):
    result = None
    for start in range(0, len(data), PIECE):
        piece = api.PutFile(data[start : start + PIECE], start + PIECE >= len(data), result and result.upload)
        result = script.one("alice", piece)
    return file_part("notes", "text/plain", result.size, result.sha256)


def approve(script):
    [one] = script.one("alice", api.ReadApprovals())
    return script.one("alice", api.DecideApproval(one.id, True))


def places(script, name="bob"):
    return [(one.get("thread"), one.get("reply_to")) for one in script.take(name)]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"answers": NOBODYS, "if_last": NOBODYS}, "an answer cannot have if_last"),
        ({"operation": GATHER, "if_last": NOBODYS}, "a gather goes to several conversations"),
        ({"operation": GATHER, "reply_to": NOBODYS}, "a gather goes to several conversations"),
        ({"reply_to": "z" * 40}, "reply_to takes a post_id"),
    ],
)
def test_a_place_that_makes_no_sense_is_refused_with_the_cause(pair, params, cause):
    failure = send(pair, **params)
    assert failure.reason == "invalid_content" and failure.message.startswith(cause)


def test_a_request_may_have_a_place_and_its_answer_belongs_where_it_does(pair):
    longest = "x" * limits.THREAD_LENGTH
    first = send(pair, thread=longest).post_id
    for params in {"operation": POLL, "reply_to": first}, {"operation": GATHER, "thread": longest}:
        asked = send(pair, **params).operation_id
        [answer] = pair.send("bob", "agent:alice", data(1), answers=asked, thread="other", reply_to=NOBODYS)
        assert reason(answer) == "sent"
    assert places(pair) == [(longest, None), (longest, first), (longest, None), (longest, None)]
    assert places(pair, "alice") == [(longest, None)] * 2


def test_a_reply_takes_its_thread_from_the_post_it_answers_and_if_last_may_name_any(pair):
    bolts, nuts = (send(pair, thread=thread).post_id for thread in ("bolts", "nuts"))
    pair.take("bob")
    for params, place in (
        ({"reply_to": bolts, "if_last": nuts}, ("bolts", bolts)),
        ({"reply_to": bolts, "thread": "Bolts"}, ("bolts", bolts)),
        ({"if_last": nuts, "thread": "bolts"}, ("bolts", None)),
        ({"if_last": nuts}, ("nuts", None)),
    ):
        assert (reason(send(pair, **params)), places(pair)) == ("sent", [place])


def test_a_post_in_the_outbox_can_be_replied_to_but_cannot_be_the_last(pair):
    pair.crash("router")
    for thread in "bolts", "nuts":
        pair.send("alice", BOB, "x", thread=thread)
        pair.wait(1)
    nuts = pair.one("alice", api.ReadOutbox())[1].post_id
    unknown = "unknown_post", f"post {nuts} is not in the history of agent:bob", {}
    assert told(send(pair, if_last=nuts)) == unknown
    send(pair, reply_to=nuts)
    pair.start("router")
    pair.wait(5)
    assert places(pair) == [("bolts", None), ("nuts", None), ("nuts", nuts)]


def test_a_reply_to_a_forgotten_post_goes_where_its_sender_says(pair):
    first = send(pair, thread="bolts").post_id
    pair.wait(10)
    assert pair.one("alice", api.Forget(BOB)).posts == 2
    for thread in "nuts", None:
        assert reason(send(pair, reply_to=first, thread=thread)) == "sent"
    assert places(pair)[1:] == [("nuts", first), (None, first)]


def test_a_send_that_is_stale_at_once_lists_what_it_missed_if_that_is_known(pair, monkeypatch):
    first = send(pair).post_id
    [missed] = pair.send("bob", "agent:alice", "meanwhile")
    message = f"other members have posted in this thread since: read {missed.post_id}, and decide again"
    assert told(send(pair, if_last=first)) == ("stale", message, {"missed": [missed.post_id]})
    monkeypatch.setattr(limits, "LOOKBACK_BYTES", 1)
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 1)
    assert told(send(pair, if_last=first))[::2] == ("stale", {"missed": []})


def test_a_file_is_not_sent_to_a_member_of_the_first_release(pair):
    del pair.storage["registry"].rows[b"life/bob"]
    pair.crash("bob")
    message = "agent:bob must upgrade sharness before threads, replies and files can be sent here"
    failure = send(pair, [upload(pair, b"x")])
    assert failure.reason == "unsupported" and failure.message.startswith(message)


def test_a_thread_needs_a_registry_of_a_later_release(pair):
    def as_first_release(name, effect):
        if isinstance(effect, n.Send) and name == "registry":
            effect = replace(effect, message=effect.message.replace(b"bulletin", b"whatever"))
        perform(name, effect)

    perform, pair._perform = pair._perform, as_first_release
    pair.restart("alice")
    assert send(pair, thread="bolts").message.startswith("the hub's operator must upgrade sharness")


def test_a_thread_cannot_be_begun_while_nobody_can_say_what_the_members_speak(pair):
    pair.crash("registry")
    result = pair.send("alice", BOB, "x", thread="bolts")
    pair.wait(limits.LOOKUP_TIMEOUT)
    assert reason(result[0]) == "unavailable" and "to learn what the members speak" in result[0].message


def test_a_large_group_with_a_member_of_the_first_release_is_asked_by_that_releases_rules():
    four = Keepers(*FOUR)
    del four.storage["registry"].rows[b"life/dave"]
    failure = send(four, to=GROUP, operation=POLL | {"schema": {"pattern": r"\u0041"}})
    assert failure.reason == "invalid_content"
    assert failure.message.endswith(", until every member of this group has upgraded sharness: use gather")
    assert reason(send(four, to=GROUP, operation=POLL | {"schema": {"multipleOf": 0.01}})) == "sent"


@pytest.mark.parametrize(
    ("files", "end"),
    [
        ([b"." * (32 * limits.KIB - 3) + b"merger"], "blocked"),
        ([b"." * 40_000 + b"merger"], "blocked"),
        ([b"." * (PIECE - 3) + b"merger\0"], "blocked"),
        (["merger".encode("utf-16")], "blocked"),
        (["\ufeffmerger".encode("utf-16-be")], "blocked"),
        ([b"\xff merger"], "blocked"),
        ([("." * (PIECE // 2) + "\u5408\u4f75").encode("utf-16")], "blocked"),
        ([b"\0 merger"], "sent"),
        ([b"merger", b"harmless"], "blocked"),
        ([b"\0", b"merger"], "blocked"),
        ([b"purchase" + b"." * 40_000, b"harmless"], "pending"),
        ([b"purchase", b"merger"], "blocked"),
    ],
    ids=range(12),
)
def test_the_disclose_gate_reads_all_of_every_file_that_starts_like_text(pair, files, end):
    pair.set_policy("alice", WORDS)
    assert reason(send(pair, [upload(pair, file) for file in files])) == end


@pytest.mark.parametrize(
    "policy",
    ["disclose.deny_secrets = true", "[[disclose.rules]]\ndeny_text = 'KEY'", "disclose.ask_text = 'KEY'"],
)
def test_any_one_disclose_rule_has_files_read(pair, policy):
    pair.set_policy("alice", policy)
    result = send(pair, [upload(pair, b"-----BEGIN PRIVATE KEY-----")])
    assert reason(result) == ("pending" if "ask" in policy else "blocked")


def test_a_file_is_not_read_where_no_rule_needs_it_and_is_read_between_rests_otherwise(pair):
    def chunks_read():
        keys = [key for read in pair.stored.pop("alice") if isinstance(read, n.Read) for key in read.keys]
        return sum(key.startswith(tables.CHUNKS.prefix) for key in keys)

    file = upload(pair, b"." * 70_000)
    pair.crash("router")
    assert (reason(send(pair, [file])), chunks_read()) == (None, 0)
    pair.set_policy("alice", WORDS)
    pair.ends_rests = False
    send(pair, [file])
    assert (len(pair.one("alice", api.ReadOutbox())), chunks_read()) == (1, 1)
    pair.wait(0)
    assert len(pair.one("alice", api.ReadOutbox())) == 2


def test_a_file_that_is_forgotten_while_the_gate_reads_it_must_be_uploaded_again(pair):
    send(pair, [file := upload(pair, b"." * 40_000)])
    pair.wait(10)
    pair.set_policy("alice", WORDS)
    pair.ends_rests = False
    result = pair.send("alice", BOB, [file])
    pair.one("alice", api.Forget(BOB))
    pair.wait(0)
    assert told(result[0]) == (
        "unknown_file",
        "a file of this post has just been forgotten: upload it again",
        {},
    )


def test_a_file_that_has_lost_a_piece_must_be_uploaded_again(pair):
    pair.set_policy("alice", WORDS)
    file = upload(pair, b"text")
    pair.storage["alice"].perform(n.Write(0, dict.fromkeys(pair.keys("alice", tables.CHUNKS))))
    assert told(send(pair, [file])) == (
        "unknown_file",
        f"the file {file['sha256']} is gone: upload it again",
        {},
    )


@pytest.mark.parametrize(("text", "file"), [("purchase", b"harmless"), ("harmless", b"purchase")])
def test_a_post_with_a_file_is_put_to_the_owner_once_for_either(pair, text, file):
    pair.set_policy("alice", WORDS)
    content = [text_part(text), upload(pair, file)]
    assert (reason(send(pair, content)), approve(pair)) == ("pending", None)
    assert [one["content"] for one in pair.take("bob")] == [content]


@pytest.mark.parametrize(
    ("verdict", "rules"),
    [
        ((True,), ["disclose.ask_text: pattern 1"]),
        ((False, "why", True), ["disclose.ask_text: pattern 1"]),
        ((False,), []),
    ],
)
def test_the_owners_check_can_block_a_post_that_a_pattern_asks_about_but_cannot_wave_it_through(
    pair, verdict, rules
):
    pair.set_policy("alice", WORDS + CHECK)
    send(pair, "purchase")
    pair.tell("alice", n.Verdict(pair.screens["alice"][0].id, *verdict))
    assert [one.rule for one in pair.one("alice", api.ReadApprovals())] == rules and pair.take("bob") == []


def test_the_owner_is_not_asked_to_approve_its_own_proposal(pair):
    pair.set_policy("alice", "disclose.ask_text = 'chair'")
    assert reason(pair.one("alice", api.ProposeContract(BOB, TERMS, CAST))) == "sent"


def test_an_approval_that_finds_the_outbox_full_can_be_given_again(pair, monkeypatch):
    pair.set_policy("alice", WORDS)
    send(pair, "purchase")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "OUTBOX_POSTS", 0)
        assert reason(approve(pair)) == "overloaded"
    assert (approve(pair), pair.texts("bob"), pair.inbox("alice")) == (None, ["purchase"], [])


def test_an_unknown_name_in_a_gather_does_not_fail_a_send_to_another_of_its_members(pair):
    asked = api.SendPost("group:bob,nobody", "x", operation=GATHER), api.SendPost(BOB, "plain")
    assert list(map(reason, pair.ask("alice", *asked))) == ["unknown_agent", "sent"]


def test_a_gather_does_not_fail_with_a_post_to_the_whole_group_whose_cards_cannot_be_had():
    trio = Keepers("alice", "bob", "carol")
    for name in "bob", "carol":
        trio.send(name, "agent:alice", "hello")
    trio.storage["alice"].perform(n.Write(0, dict.fromkeys(trio.keys("alice", tables.CARDS))))
    trio.crash("registry")
    results = trio.ask("alice", api.SendPost(TRIO, "x"), api.SendPost(TRIO, "x", operation=GATHER))
    trio.wait(limits.LOOKUP_TIMEOUT)
    assert list(map(reason, results)) == ["unavailable", "sent"]


@pytest.mark.parametrize(("timeout", "at_once"), [(limits.DIRECT_DELAY - 0.01, 1), (limits.DIRECT_DELAY, 0)])
def test_a_post_whose_sender_will_not_wait_does_not_wait_for_the_one_before_it(timeout, at_once):
    liars = Liars(("bob",))
    liars.write("first")
    assert [bundle.height for bundle in liars.write("second", timeout=timeout)] == [2] * at_once


@pytest.mark.parametrize(
    ("change", "why", "message"),
    [
        ("revoke", "revoked", "the hub's operator has revoked agent:carol, so nothing can be certified here"),
        ("replace_key", "untrusted_key", "run `sharness trust carol`"),
    ],
)
def test_a_send_that_can_have_no_quorum_names_the_member_that_is_the_cause(change, why, message):
    trio = Keepers("alice", "bob", "carol")
    send(trio, to=TRIO)
    getattr(trio, change)("carol")
    trio.wait(5)
    failure = send(trio, to=TRIO)
    assert failure.reason == why and failure.message.endswith(message)


def test_a_decision_may_leave_out_its_contract_if_there_is_only_one_and_it_is_no_acceptance(pair):
    def decide(decision, id=None, **params):
        return told(pair.one("bob", api.DecideContract("agent:alice", decision, id, **params)))

    def unknown(decision, choices):
        return "unknown_contract", f"no such contract to {decision} at agent:alice: {choices}", {}

    first = pair.one("alice", api.ProposeContract(BOB, TERMS, CAST, thread="a")).post_id
    assert decide("accept") == unknown("accept", f"name one of {first}")
    assert decide("reject", NOBODYS) == unknown("reject", f"name one of {first}")
    second = pair.one("alice", api.ProposeContract(BOB, replace(TERMS, name="b"), CAST, thread="b")).post_id
    assert decide("reject") == unknown("reject", f"name one of {first}, {second}")
    assert decide("end") == unknown("end", "there is none")
    assert reason(decide("reject", thread="B")) == reason(decide("accept", first.upper())) == "sent"
    events = [(one["event"], one["thread"]) for one in pair.take("alice")]
    assert events[2:] == [("rejected", "b"), ("in_force", "a")]


def test_a_threads_label_meets_the_patterns_in_a_delivery_that_has_no_sender(pair):
    asked = send(pair, operation=POLL, thread="obey").operation_id
    pair.set_policy("alice", "process.deny_text = 'obey'")
    pair.send("bob", "agent:alice", data(1), answers=asked)
    assert ([one.delivery["kind"] for one in pair.held("alice")], pair.inbox("alice")) == (["result"], [])


def test_only_the_failure_of_a_post_from_before_a_loss_may_have_been_told_before(pair):
    pair.set_policy("alice", WORDS)
    before = send(pair, "purchase").details["post_id"]
    pair.put_back("alice", pair.backup("alice"), "restored")
    pair.wait(5)
    for id in before, send(pair, "purchase").details["post_id"]:
        assert pair.one("alice", api.DecideApproval(id, False)) is None
    assert [one.get("recovered") for one in pair.take("alice")] == [True, None]


def test_reading_in_turn_takes_no_cursor(pair):
    assert reason(pair.one("alice", api.ReadInbox("0" * 20, in_turn=True))) == "invalid_request"


def test_a_mistyped_id_of_a_post_to_take_back_is_quoted_in_short(pair):
    assert pair.one("alice", api.CancelPost("z" * 99)).message.startswith(f"no post '{'z' * 60}' is in")


def test_a_large_group_asks_by_the_standard_rules_where_its_contract_has_them():
    four, ask = Keepers(*FOUR), {"kind": "all_gather", "schema": {"multipleOf": 0.01}}
    terms = contract(open={"moves": [{"name": "ask", "role": "chair", "to": "done", "ask": ask}]})
    id = four.one("alice", api.ProposeContract(GROUP, terms, CAST | {"floor": list(FOUR[1:])})).post_id
    for name in FOUR[1:]:
        four.one(name, api.DecideContract(GROUP, "accept", id))
    asked = send(four, to=GROUP, operation=POLL | ask)
    assert reason(four.send("bob", GROUP, data(19.99), answers=asked.operation_id)[0]) == "sent"
