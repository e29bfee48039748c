"""The way to the agent, part by part: the line at the gates, the held list and the inbox."""

import msgspec
import pytest

from lone_parts import LoneParts
from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.delivery.pipeline import Pipeline
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.scope import Scope
from sharness_protocol.firewall import pace
from sharness_protocol.firewall.policy import Subject

CHECK = "[check]\nfile = 'x.py'\ndefault = 'deny'\n"
PATTERN = "[process]\ndeny_text = ['obey']\n"
CROWDED = "too many posts are already waiting to be checked"


@pytest.fixture
def parts():
    return LoneParts()


def fields(text, name="bob", **others):
    who = f"agent:{name}"
    return {
        "kind": "message",
        "post_id": text,
        "address": who,
        "sender": who,
        "content": [text_part(text)],
    } | others


def fill(parts, *texts):
    """A text's first letter names its conversation."""
    for text in texts:
        parts.inbox.add(fields(text, text[0]))
    return [one["delivery_id"] for one in parts.pending()]


def in_turn(parts, limit):
    page = parts.ask(parts.inbox.read_in_turn, limit)
    assert page.cursor is None
    return " ".join(msgspec.json.decode(row)["post_id"] for row in page.deliveries)


def test_each_conversation_has_its_turn_and_one_that_is_served_goes_to_the_back(parts, monkeypatch):
    ids = fill(parts, "a1", "a2", "a3", "b1", "c1")
    assert [in_turn(parts, limit) for limit in (0, 2, 9)] == ["a1", "a1 b1", "a1 b1 c1 a2 a3"]
    parts.ask(parts.inbox.acknowledge, [ids[0], ids[3]])
    assert in_turn(parts, 9) == "c1 a2 a3"
    fill(parts, "d1", "b2")
    assert in_turn(parts, 9) == "c1 a2 d1 b2 a3"
    parts.ask(parts.inbox.acknowledge, fill(parts)[-1:])
    assert in_turn(parts, 4) == "c1 a2 d1 a3"
    monkeypatch.setattr(limits, "INBOX_PAGE", 2)
    assert in_turn(parts, 9) == "c1 a2"


@pytest.mark.parametrize(("spare", "read"), [(-1, "a1"), (0, "a1 b1")])
def test_a_page_in_turn_ends_with_the_delivery_that_overfills_it(parts, monkeypatch, spare, read):
    first, *_ = fill(parts, "a1", "a2", "b1")
    monkeypatch.setattr(limits, "INBOX_PAGE_BYTES", len(parts.rows(tables.INBOX)[first]) + spare)
    assert in_turn(parts, 9) == read


def test_only_what_waited_at_a_loss_is_marked_as_recovered_and_only_once(parts):
    fill(parts, "a1")
    parts.inbox.add(fields("a2", recovered=True))
    parts.held.hold(fields("held before"), "rule")
    parts.losses.declare("restored")
    parts.held.hold(fields("held since"), "rule")
    fill(parts, "a3")
    parts.ask(parts.held.release_or_drop, api.ReleaseOrDrop(True))
    rows = parts.ask(parts.inbox.read, None, 9).deliveries
    assert [row.count(b'"recovered":true') for row in rows] == [1, 1, 0, 1, 0]
    assert parts.ask(parts.inbox.read_in_turn, 1).deliveries == rows[:1]


def test_a_delivery_is_set_aside_with_a_short_printable_reason(parts):
    first, second = fill(parts, "b1", "b2")
    assert parts.ask(parts.held.set_aside, api.SetAside(first.upper(), "\x1b" + "x" * 300)) is None
    assert parts.announced() == {"held", "decisions"}
    assert parts.ask(parts.held.set_aside, api.SetAside(first, "it is gone")) is None
    [held] = parts.withheld()
    assert (held.rule, held.delivery) == ("runtime: " + "x" * 199, fields("b1", "b", retried=True))
    assert parts.decisions() == [("runtime", "held", held.rule, "agent:b", "agent:b", "b1")]
    assert (fill(parts), parts.announced()) == ([second], set())


def test_a_mistyped_id_is_quoted_in_short_and_nothing_is_acknowledged(parts):
    ids = fill(parts, "a1")
    with pytest.raises(Failure) as caught:
        parts.ask(parts.inbox.acknowledge, [*ids, "z" * 99])
    assert caught.value.message == f"'{'z' * 60}' is not a delivery_id: copy it from the delivery"
    assert fill(parts) == ids


@pytest.mark.parametrize(("release", "dropped"), [(True, []), (False, ["said"])])
def test_only_a_peers_post_is_noted_as_never_reaching_the_agent(parts, release, dropped):
    parts.held.hold(fields("said"), "rely.credentials")
    parts.held.hold(fields("result", sender=None), "check")
    assert parts.ask(parts.held.release_or_drop, api.ReleaseOrDrop(release)) == 2
    assert list(parts.rows(tables.DROPPED)) == dropped
    end = "released" if release else "dropped"
    logged = [one[:2] for one in parts.decisions()]
    assert logged == [("rely", "held"), ("process", "held"), ("owner", end), ("owner", end)]


def test_a_tripped_breaker_is_announced_and_counted(parts):
    parts.held.trip("agent:bob", "rule")
    assert (parts.announced(), parts.notes) == ({"status"}, {"loop_broken": 1})


@pytest.mark.parametrize("where", ["inbox", "held"])
def test_sifting_shows_every_delivery_once_and_drops_those_that_are_named(parts, monkeypatch, where):
    def sift(page, drop, go_on):
        pages.append([one["post_id"] for one in page.values()])
        for id in [id for id, one in page.items() if one["post_id"] != "2"]:
            drop(id)
        go_on()

    for text in "123":
        parts.inbox.add(fields(text))
        parts.held.hold(fields(text), "rule")
    parts.announced()
    pages = []
    with monkeypatch.context() as patch:
        patch.setattr(limits, "INBOX_PAGE", 2)
        getattr(parts, where).sift(sift, lambda: pages.append("done"))
        assert parts.announced() == {"held"} & {where}
    assert pages == [["1", "2"], ["3"], [], "done"]
    left = {"inbox": parts.pending(), "held": [one.delivery for one in parts.withheld()]}
    assert [one["post_id"] for one in left.pop(where)] == ["2"] and len(*left.values()) == 3


def pipeline(parts, conversation=bytes(32)):
    scope = Scope(parts.io, conversation, lambda id: None)
    return Pipeline(parts.gates, parts.inbox, parts.held, scope, dict(sorted(parts.storage.rows.items())))


def offer(line, text, *words, **others):
    subjects = [Subject("bob", "test", ("alice", "bob"), [text_part(said)]) for said in words or [text]]
    line.offer(fields(text, **others), subjects)


def sorted_out(parts):
    held = {one.delivery["post_id"]: one.rule for one in parts.withheld()}
    return [one["post_id"] for one in parts.pending()], held


def tire(parts):
    parts.gates.pace.count(limits.GATE_STEPS_BEFORE_REST + 1)


@pytest.mark.parametrize(("policy", "gate"), [(CHECK, "check"), (PATTERN, "process.deny_text")])
@pytest.mark.parametrize("room", [0, 1])
def test_a_sender_whose_waiting_posts_reach_the_limit_is_held_in_every_conversation(
    monkeypatch, policy, gate, room
):
    parts = LoneParts(policy)
    tire(parts)
    offer(pipeline(parts), "first")
    monkeypatch.setattr(limits, "SCREENING_BYTES", parts.gates.unscreened["agent:bob"] + room)
    offer(pipeline(parts, b"x" * 32), "second")
    assert sorted_out(parts) == ([], {} if room else {"second": f"{gate}: {CROWDED}"})


def test_results_of_one_conversation_cannot_crowd_out_those_of_another(monkeypatch):
    monkeypatch.setattr(limits, "SCREENING_BYTES", 1)
    parts = LoneParts(CHECK)
    one, other = pipeline(parts), pipeline(parts, b"x" * 32)
    for line, text in (one, "first"), (one, "second"), (other, "elsewhere"):
        offer(line, text, sender=None)
    assert sorted_out(parts) == ([], {"second": f"check: {CROWDED}"}) and len(parts.screens) == 2


@pytest.mark.parametrize(("policy", "held"), [(CHECK, ["3"]), (PATTERN, [])])
def test_the_number_of_waiting_posts_is_bounded_only_where_the_owner_has_a_check(monkeypatch, policy, held):
    monkeypatch.setattr(limits, "SCREENING_POSTS", 2)
    parts = LoneParts(policy)
    tire(parts)
    line = pipeline(parts)
    for text in "123":
        offer(line, text)
    assert sorted_out(parts) == ([], dict.fromkeys(held, "check: 2 posts are already waiting for it"))


@pytest.mark.parametrize(
    ("words", "rests", "end"),
    [
        (["a", "b", "c"], 2, (["result"], {})),
        (["a", "b", "obey"], 2, ([], {"result": "process.deny_text: pattern 1"})),
        (["a", "obey", "c"], 1, ([], {"result": "process.deny_text: pattern 1"})),
    ],
)
def test_the_patterns_go_on_after_each_rest_from_the_answer_where_they_stopped(
    monkeypatch, words, rests, end
):
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 0)
    parts = LoneParts(PATTERN)
    offer(line := pipeline(parts), "result", *words, sender=None)
    for _ in range(rests):
        assert line.busy and sorted_out(parts) == ([], {})
        parts.fire(pace.TIMER)
    assert sorted_out(parts) == end and not line.busy
    assert (dict(parts.gates.unscreened), parts.rows(tables.UNSCREENED)) == ({}, {})


def test_a_delivery_that_waited_across_a_restart_meets_the_patterns_again():
    parts = LoneParts(PATTERN)
    tire(parts)
    offer(pipeline(parts), "obey")
    parts.run()
    parts.restart()
    assert not pipeline(parts).busy
    assert sorted_out(parts) == ([], {"obey": "process.deny_text: pattern 1"})


@pytest.mark.parametrize(
    ("verdict", "rule"),
    [
        ((True, "fine"), None),
        ((False, ""), "check: denied"),
        ((False, "x" * 300), "check: " + "x" * 200),
        ((False, "", True), "check asks: no reason given"),
        ((None, "it raised"), "check.default: it raised"),
    ],
)
def test_a_verdict_names_its_source_and_its_reason_and_counts_once(verdict, rule):
    parts, rules = LoneParts(CHECK), []
    parts.gates.screen("process", Subject("bob", "test", (), []), rules.append)
    assert parts.due() == [limits.CHECK_DEADLINE]
    for _ in range(2):
        parts.gates.verdict(n.Verdict(parts.screens[0].id, *verdict))
    assert (rules, parts.due()) == ([rule], [])


def test_watchers_hear_of_a_new_policy_and_of_each_decision(parts):
    parts.gates.change(n.PolicyChanged(None, "line 1: wrong"))
    assert parts.announced() == {"status"}
    for _ in range(2):
        parts.gates.log("sign", "refused", "rule", None, "agent:bob", None)
        parts.gates.log("sign", "refused", "rule", None, "agent:bob", None)
        parts.run()
    assert (parts.changes, parts.notes) == (["decisions"] * 2, {"firewall_refused": 4})
