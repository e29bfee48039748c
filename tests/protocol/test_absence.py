"""Members that are seldom or never up together."""

from contextlib import contextmanager

import pytest

from sharness_protocol.communication.content import text_part, timestamp
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_sim.simulated_cluster import REGISTRY_KEY
from watched import Watched, data, reason

OTHER = {"alice": "agent:bob", "bob": "agent:alice"}
NAMES = "alice", "bob", "carol", "dave"


def asleep(*names):
    script = Watched(*names)
    for name in names:
        script.crash(name)
    return script


@contextmanager
def turn(script, name, seconds=0):
    script.start(name)
    yield
    script.wait(seconds)
    script.crash(name)


def post(script, name, *texts, to=None, **params):
    """One by one, without waiting. Returns their ids."""
    results = []
    for text in texts:
        results += (script.send(name, to or OTHER[name], text, timeout=0, **params),)
        script.wait(0)
    return [getattr(result, "post_id", None) or result.details["post_id"] for [result] in results]


def read(script, name, seconds=0):
    with turn(script, name, seconds):
        return [each.get("reason") or each["content"][0]["text"] for each in script.take(name)]


def unsent(script, name, **query):
    return script.one(name, api.ReadOutbox(**query))


def no_evidence(script):
    return not any(tables.EVIDENCE.all(script.storage[name].rows) for name in script.names)


@pytest.mark.parametrize("seconds", [0, 100])
def test_every_post_reaches_a_peer_that_wakes_after_its_author_has_gone(seconds):
    script, texts = asleep("alice", "bob"), [str(number) for number in range(30)]
    for author, reader in ("alice", "bob"), ("bob", "alice"), ("alice", "bob"):
        with turn(script, author, seconds):
            post(script, author, *texts)
        assert read(script, reader, seconds) == texts
    script.start("alice")
    assert unsent(script, "alice") == [] and script.records("alice") == 90
    script.start("bob")
    assert script.settles() and not script.notes["alice"]["round_changed"]


def test_posts_written_before_the_backlog_is_read_do_not_collide_with_it():
    script = asleep("alice", "bob")
    with turn(script, "alice"):
        post(script, "alice", "hello")
    read(script, "bob")
    read(script, "alice")
    with turn(script, "bob"):
        script.crash("router")
        post(script, "bob", "written offline")
    script.start("router")
    with turn(script, "alice"):
        post(script, "alice", "a1", "a2")
    assert read(script, "bob") == ["a1", "a2"]
    assert read(script, "alice") == ["written offline"]
    assert not script.notes["bob"]["round_changed"]


def test_a_chain_grows_over_several_turns_and_outlives_the_router():
    script = asleep("alice", "bob")
    for text in "123":
        with turn(script, "alice"):
            post(script, "alice", text)
    script.restart("router")
    assert read(script, "bob") == []
    assert read(script, "alice") == []
    assert read(script, "bob") == ["1", "2", "3"]


def test_a_refusal_costs_one_more_exchange_and_later_posts_pass_at_once_again():
    script = asleep("alice", "bob")
    with turn(script, "bob"):
        script.set_policy("bob", "sign.deny_text = 'veto'")
    with turn(script, "alice"):
        post(script, "alice", "1", "veto", *"23456789")
    assert read(script, "bob") == ["1"]
    assert read(script, "alice") == ["refused"]
    assert read(script, "bob") == list("23456789")
    for author, reader in ("bob", "alice"), ("alice", "bob"):  # at heights whose first round is spent
        with turn(script, author):
            post(script, author, "a", "b")
        assert read(script, reader) == ["a", "b"]
    script.start("alice")
    script.start("bob")
    post(script, "alice", *"0123456789")
    assert script.settles() and no_evidence(script)


@pytest.mark.parametrize("begun", [False, True])
def test_two_chains_that_collide_both_get_through(begun):
    script = Watched("alice", "bob")
    if begun:
        script.send("alice", "agent:bob", "genesis")
        script.take("bob")
    for name in script.names:
        script.crash(name)
    for name in script.names:
        script.restart("router")
        with turn(script, name):
            post(script, name, *(f"{name}{number}" for number in range(5)))
    got = {name: [] for name in script.names}
    for name in script.names * 3:
        got[name] += read(script, name, 1)
    assert got == {"alice": [f"bob{n}" for n in range(5)], "bob": [f"alice{n}" for n in range(5)]}
    assert no_evidence(script)


def test_requests_and_answers_are_chained_too():
    script, question = asleep("alice", "bob"), {"kind": "gather", "deadline_seconds": 3600}
    with turn(script, "alice"):
        post(script, "alice", "first")
        ids = post(script, "alice", "one?", "two?", operation=question)
    with turn(script, "bob"):
        assert [each["kind"] for each in script.take("bob")] == ["message", "request", "request"]
        for id in ids:
            post(script, "bob", data("yes"), answers=id)
    script.start("alice")
    assert [each["outcomes"]["agent:bob"]["value"] for each in script.inbox("alice")] == ["yes", "yes"]


def test_a_full_chain_leaves_the_rest_for_the_next_turn(monkeypatch):
    monkeypatch.setattr(limits, "CHAIN_BYTES", limits.RECORD_BYTES + 2000)
    script = asleep("alice", "bob")
    with turn(script, "alice"):
        post(script, "alice", *"12345")
        assert [each.can_cancel for each in unsent(script, "alice")].count(True) == 2
    assert (read(script, "bob"), read(script, "alice"), read(script, "bob")) == (list("123"), [], list("45"))


def test_the_router_keeps_what_a_reader_had_not_yet_judged():
    script = asleep("alice", "bob")
    with turn(script, "alice"):
        post(script, "alice", *"123")
    script.restart("router")
    with turn(script, "bob"):
        script.set_policy("bob", "[check]\nfile = 'check.py'\ngates = ['sign']\ndefault = 'deny'")
    read(script, "alice")
    with turn(script, "bob", 3):
        script.judge("bob", True)
    script.screens.clear()
    with turn(script, "bob"):
        for _ in "23":
            script.judge("bob", True)
        assert script.texts("bob") == list("123")


@pytest.mark.parametrize("size", [3, 4])
def test_a_group_whose_members_are_up_by_turns_gets_there_without_changing_round(size):
    script, group = asleep(*NAMES[:size]), "group:" + ",".join(NAMES[:size])
    with turn(script, "alice", 60):
        post(script, "alice", "1", "2", "3", to=group)
    got = [text for name in [*script.names[1:], *script.names * 4] for text in read(script, name, 60)]
    assert sorted(got) == sorted("123" * (size - 1))
    assert not any(notes["round_changed"] for notes in script.notes.values())


@pytest.mark.parametrize("size", [2, 3, 4])
def test_waiting_for_a_week_costs_no_memory_and_next_to_no_traffic(size):
    script, to = Watched(*NAMES[:size]), "group:" + ",".join(NAMES[:size]) if size > 2 else "agent:bob"
    script.crash("bob")
    post(script, "alice", "x" * 100_000, to=to)
    script.wait(7200)
    script.said.clear()
    script.wait(7 * 86400)
    assert len([label for label in script.said if label.startswith("alice") and "PROP" in label]) <= 168
    assert script.notes["router"]["backlog_bytes"] / script.notes["router"]["routed_bytes"] < 100
    script.wait(limits.RETRY_DELAY_MAX / 7)
    script.stored.clear()
    [stalled] = script.one("alice", api.GetStatus()).outbox
    assert (stalled.posts, stalled.waiting_for) == (1, ["agent:bob"]) and not script.stored["alice"]
    assert len(unsent(script, "alice")) == 1 and script.stored["alice"]  # it had to be loaded
    script.start("bob")
    script.wait(5)
    assert len(script.texts("bob")) == 1 and script.settles()


def test_a_post_that_never_left_can_be_taken_back_and_expires_by_itself():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "genesis")
    script.crash("router")
    kept, cancelled = post(script, "alice", "kept", "cancelled")
    post(script, "alice", "expires", expires_in=100)
    assert script.one("alice", api.CancelPost(f" {cancelled.upper()} ")) is None
    assert reason(script.one("alice", api.CancelPost(cancelled))) == "unknown_post"
    script.wait(99)
    script.restart("alice")
    script.wait(2)
    assert [each["reason"] for each in script.inbox("alice")] == ["cancelled", "expired"]
    assert [(each.post_id, each.can_cancel) for each in unsent(script, "alice")] == [(kept, True)]
    script.start("router")
    assert script.texts("bob") == ["genesis", "kept"]


def test_a_post_that_has_left_can_be_neither_taken_back_nor_failed_even_after_a_restart():
    script, group = Watched(*NAMES), "group:" + ",".join(NAMES)
    script.send("alice", group, "genesis")
    script.crash("carol")
    script.crash("dave")
    [left] = post(script, "alice", "left", to=group, expires_in=5)
    post(script, "alice", "behind", to=group, expires_in=5)
    script.restart("alice")
    assert reason(script.one("alice", api.CancelPost(left))) == "too_late"
    script.wait(100)
    assert [each.post_id for each in unsent(script, "alice")] == [left]
    assert [each["reason"] for each in script.inbox("alice")] == ["expired"]


def test_the_outbox_is_read_in_pages_and_by_address():
    script = Watched("alice", "bob", "carol")
    script.crash("router")
    ids = []
    for to in "agent:bob", "agent:carol", "agent:bob":
        ids += post(script, "alice", "hello", to=to)
        script.wait(1)
    assert [each.post_id for each in unsent(script, "alice", address="Agent:Bob")] == ids[::2]
    assert [each.post_id for each in unsent(script, "alice", after=ids[0], limit=1)] == ids[1:2]


def test_an_unsent_post_is_shown_with_its_times_and_whom_it_waits_for():
    script = Watched("alice", "bob")
    script.crash("router")
    [first] = post(script, "alice", "hello", expires_in=60)
    script.wait(1)
    post(script, "alice", "again")
    one, two = unsent(script, "alice")
    times = timestamp(int(1000 * script.now) - 1000), timestamp(int(1000 * script.now) + 59_000)
    assert one == api.Unsent(first, "agent:bob", [text_part("hello")], *times, ["agent:bob"], True)
    assert two.expires_at is None and unsent(script, "alice", after=f" {first.upper()} ") == [two]


@pytest.mark.parametrize(
    ("limit", "value", "asked", "shown"),
    [("INBOX_PAGE", 2, 9, 2), ("INBOX_PAGE", 2, 0, 1), ("INBOX_PAGE_BYTES", 1, 9, 1)],
)
def test_a_page_of_the_outbox_is_bounded_and_never_empty(monkeypatch, limit, value, asked, shown):
    script = Watched("alice", "bob")
    script.crash("router")
    post(script, "alice", *"123")
    monkeypatch.setattr(limits, limit, value)
    assert len(unsent(script, "alice", limit=asked)) == shown


def test_a_post_that_the_norms_call_for_cannot_be_taken_back():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "?", operation={"kind": "all_gather", "deadline_seconds": 5})
    script.crash("router")
    script.wait(10)
    [close] = unsent(script, "alice")
    assert not close.can_cancel
    assert "the norms call for it" in script.one("alice", api.CancelPost(close.post_id)).message


def test_a_gather_that_one_member_has_cannot_be_taken_back_from_another(monkeypatch):
    script = Watched("alice", "bob", "carol")
    script.crash("carol")
    post(script, "alice", "1", to="agent:carol")
    script.wait(1)
    monkeypatch.setattr(limits, "CHAIN_BYTES", 0)
    question = {"kind": "gather", "deadline_seconds": 60}
    [id] = post(script, "alice", "?", to="group:bob,carol", operation=question)
    assert "other members have it already" in script.one("alice", api.CancelPost(id)).message


def test_a_gather_is_taken_back_whole():
    script = Watched("alice", "bob", "carol")
    script.crash("router")
    [id] = post(
        script, "alice", "?", to="group:bob,carol", operation={"kind": "gather", "deadline_seconds": 60}
    )
    assert [each.post_id for each in unsent(script, "alice", limit=1)] == [id, id]
    assert script.one("alice", api.CancelPost(id)) is None
    assert [each["reason"] for each in script.inbox("alice")] == ["cancelled"]
    assert unsent(script, "alice") == []


@pytest.mark.parametrize(("begun", "count"), [(False, 1), (True, 12)])
def test_a_peer_that_wakes_behind_gets_what_waits_for_it_at_once(begun, count):
    script = Watched("alice", "bob")
    if begun:
        script.send("alice", "agent:bob", "genesis")
    script.crash("alice")
    script.send("bob", "agent:alice", "hello", timeout=0)
    script.crash("bob")
    script.start("alice")
    script.restart("router")  # loses alice's votes, so bob will have to fetch
    for number in range(count):
        script.send("alice", "agent:bob", str(number), timeout=0)
        script.wait(1)
    script.wait(8000)
    script.start("bob")
    script.wait(60)  # both are up
    assert script.one("alice", api.ReadOutbox()) == []


def test_a_member_that_is_still_downloading_ends_no_round_by_speaking():
    script = Watched("alice", "bob", "carol")
    script.send("alice", "group:bob,carol", "genesis")
    script.lose = lambda to, label: to == "bob" and "head" not in label
    script.send("alice", "group:bob,carol", "x" * 250_000)
    script.wait(250_000 / limits.SLOWEST_LINK_BYTES_PER_SECOND)
    assert not any(
        "nudge" in label or "NEXT_ROUND" in label for label in script.said[-30:] if " h1 " in label
    )


def test_after_a_collision_a_short_turn_still_sends_the_whole_outbox():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "genesis")
    script.crash("bob")
    for number in range(6):
        script.send("alice", "agent:bob", str(number), timeout=0)
        script.wait(0)
    script.crash("alice")
    script.restart("router")
    script.start("bob")
    for number in range(16):
        script.send("bob", "agent:alice", f"{number} " + "x" * 250_000, timeout=0)
        script.wait(0)
    script.crash("bob")
    got = []
    for _ in range(4):
        for name in script.names:
            script.start(name)
            script.wait(20)
            if name == "alice":
                got.append(script.records("alice") and len(tables.INBOX.all(script.storage[name].rows)))
            script.crash(name)
    assert got[2] == 16, got


@pytest.mark.parametrize("size", [3, 4])
def test_a_first_post_refused_in_a_later_round_does_not_wedge_the_group(size):
    script = Watched(*(names := ("alice", "bob", "carol", "dave")[:size]))
    to = "group:" + ",".join(names)
    script.set_policy("bob", "sign.deny_text = 'veto'")
    script.crash("carol")
    for text in "veto 1", "veto 2", "fine":
        script.send("alice", to, text, timeout=0)
        script.wait(5)
    script.restart("router")  # carol never sees a GENESIS proposal
    script.start("carol")
    script.wait(86400)
    assert script.texts("carol") == ["fine"], script.said[-4:]


def test_a_page_of_the_outbox_ends_with_the_post_that_fills_it(monkeypatch):
    script = Watched("alice", "bob")
    script.crash("router")
    post(script, "alice", *"123")
    stored = tables.OUTBOX.all(script.storage["alice"].rows, conversation_id(REGISTRY_KEY, script.names))
    monkeypatch.setattr(limits, "INBOX_PAGE_BYTES", 2 * len(next(iter(stored.values())).raw))
    assert len(unsent(script, "alice")) == 2


def test_a_mark_of_unfinished_work_without_its_conversation_is_cleared_at_the_start():
    script = Watched("alice")
    script.storage["alice"].perform(n.Write(0, {tables.BUSY.key(bytes(32)): encode(b"")}))
    script.restart("alice")
    assert script.settles()
