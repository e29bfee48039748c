"""Both sides of the limits in the firewall and the norms."""

import pytest
from msgspec.structs import replace

from rooms import Room, contract
from sharness_protocol.communication.content import data_part, file_part, text_part
from sharness_protocol.communication.records import Place, Post
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.io import Io
from sharness_protocol.firewall import pace
from sharness_protocol.firewall.loops import Exchange
from sharness_protocol.firewall.policy import Disclose, LoopBreaker, PolicyError, Subject, parse_policy
from sharness_protocol.firewall.secrets import exactly
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Question
from sharness_protocol.norms.equality import spelling
from sharness_protocol.norms.schemas import misfit, schema_problem

MIB, CHAT, REPORT = limits.MIB, limits.LOOP_CHAT_WEIGHT, limits.LOOP_REPORT_GAP
TERMS = contract(open={"moves": [{"name": "close", "role": "chair", "to": "done"}]})
PROPOSE = c.Propose(TERMS, {"chair": ["a"], "floor": ["b"]})


def after(*texts, exchange=None):
    exchange = exchange or Exchange()
    for text in texts:
        exchange = exchange.saw([text_part(text)] if text else [])
    return exchange


def weight_of_turn(gap, *texts, **state):
    """What a turn adds to an exchange that has kept this pace."""
    exchange = after(
        *texts, exchange=Exchange(last_turn=1000, nonstop_since=1000, usual_gap=gap, unbroken=50)
    )
    return replace(exchange, **state).turn(LoopBreaker(), 1000 + gap)[0].unbroken - 50


@pytest.mark.parametrize(
    ("gap", "weight"),
    [(limits.LOOP_QUICK_TURN / 2, 0), (limits.LOOP_QUICK_TURN, CHAT), (REPORT - 1, CHAT), (REPORT, -1)],
)
def test_an_acknowledged_report_counts_as_a_turn_only_between_a_programs_pace_and_a_slow_one(gap, weight):
    assert weight_of_turn(gap, "all is well", "ok") == weight


@pytest.mark.parametrize(
    ("texts", "acknowledged"),
    [
        (["ab", "c"], True),
        (["abcd", "ef"], True),
        (["abc", "de"], False),
        (["x" * 999, "y" * (limits.LOOP_BRIEF_BYTES - 1)], True),  # a long text's length takes a byte more
        (["x" * 999, "y" * limits.LOOP_BRIEF_BYTES], False),
        (["first"], False),
        (["first", None, "two"], False),
        (["one", "two", "one"], True),
        (["one", "one", "two"], True),
        (["one", "one", "two", "six"], False),
        (["one", "one", None], False),
        (["one", "one", None, "two"], False),
    ],
)
def test_an_acknowledgement_is_brief_or_a_repeat_and_a_sealed_answer_is_neither(texts, acknowledged):
    assert weight_of_turn(REPORT, *texts) == (-1 if acknowledged else CHAT)


def test_news_and_reports_earn_no_credit_for_later():
    exchange, _ = after("all is well", "ok", exchange=Exchange(last_turn=1)).turn(LoopBreaker(), 1 + REPORT)
    assert (exchange.unbroken, exchange.repeats) == (0, 0)


def test_repeats_alone_are_no_report_however_slow():
    assert weight_of_turn(REPORT, "one", "one", news=False) == CHAT


def test_a_break_must_be_both_a_pause_and_long_for_its_exchange():
    pause, gaps = limits.LOOP_PAUSE, limits.LOOP_BREAK_GAPS
    for gap, usual, broke in (
        (pause, 1, False),
        (pause + 1, 1, True),
        (100 * gaps, 100, False),
        (100 * gaps + 1, 100, True),
        (limits.LOOP_BREAK_MAX, 10**6, False),
        (limits.LOOP_BREAK_MAX + 1, 10**6, True),
    ):
        assert weight_of_turn(gap, "news", usual_gap=usual) == CHAT - 50 * broke


@pytest.mark.parametrize(
    ("said", "breaker", "passed"),
    [
        (str, LoopBreaker(max_turns=3), 4),
        (lambda turn: "again", LoopBreaker(max_repeats=3), 4),
        (lambda turn: None, LoopBreaker(max_repeats=3), 9),
    ],
)
def test_an_exchange_has_exactly_its_turns(said, breaker, passed):
    exchange, rules = Exchange(), []
    for turn in range(9):
        exchange, rule = after(said(turn), exchange=exchange).turn(breaker, 1000 + turn)
        rules.append(rule is None)
    assert [*rules, False].index(False) == passed


def test_a_first_turn_starts_from_nothing_and_the_usual_gap_follows_the_pace():
    first, _ = Exchange().turn(LoopBreaker(limits=((9, 60),)), 1000)
    assert first == Exchange(False, ((1000, 1),), 1000, 1000, 0, 0, CHAT)
    second, _ = first.turn(LoopBreaker(), 1008)
    assert (second.usual_gap, second.turn(LoopBreaker(), 1018)[0].usual_gap) == (2, 4)


def test_a_rest_is_not_put_off_by_more_work():
    io = Io(bytes(32))
    gates = pace.Pace(io)
    for _ in range(2):
        gates.count(limits.GATE_STEPS_BEFORE_REST + 1)
    assert io.finish() == [n.SetTimer(pace.TIMER, 0)]


@pytest.mark.parametrize(
    ("rule", "size", "space", "refusal"),
    [
        ("", limits.FILE_BYTES, 1024 * MIB, None),
        ("", 1, 1024 * MIB + 1, "files.mib_per_sender: its sender's files would take 1024 MiB"),
        ("max_mib = 1", MIB, 0, None),
        ("max_mib = 1", MIB + 1, 0, f"files.max_mib: {MIB + 1} bytes"),
        ("max_mib = 0\nmib_per_sender = 0", 0, 0, None),
        *((f"allow_types = '{kind}'", 1, 1, None) for kind in ("Image/PNG", "image/*", "*/*")),
        ("allow_types = 'image/gif'", 1, 1, "files.allow_types: the file's type is not listed"),
        ("allow_types = '*/*'\ndeny_types = 'image/*'", 1, 1, "files.deny_types: the file's type"),
    ],
)
def test_a_file_may_reach_each_of_its_owners_limits(rule, size, space, refusal):
    part = file_part("x", "image/png", size, "0" * 64)
    assert parse_policy(f"[files]\n{rule}").files.refusal(part, space) == refusal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[files]\nallow_types = 'pdf'", "line 2: files.allow_types[1]: a type looks like application/pdf"),
        ("[runtime]\nallow = 'release'", "line 2: runtime.allow[1]: 'release' is no tool that can be lent"),
        (f"[runtime]\nallow = '{'x' * 99}'", f"'{'x' * 80}' is no tool"),
        ("[files]\nmax_mib = 100.5", "line 2: files.max_mib: expected `float` <= 100"),
        ("[files]\nmib_per_sender = 1000000001", "line 2: files.mib_per_sender: expected `float` <="),
        ("[history]\nkeep_days = 0", "line 2: history.keep_days: expected `float` > 0"),
    ],
)
def test_a_wrong_type_tool_or_size_is_named_with_its_line(text, cause):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text)
    assert cause in str(caught.value)


def test_a_policy_lends_tools_as_people_type_them_and_quotes_no_text_in_notices_by_default():
    policy = parse_policy("runtime.allow = ' Read-History '\nhistory.keep_days = 0.5")
    assert (policy.runtime.allow, policy.history.keep_days) == ({"read_history"}, 0.5)
    assert not policy.notify.include_text


def said(text):
    return Subject("alice", "test", ("alice", "bob"), [text_part(text)])


@pytest.mark.parametrize("deny_secrets", [True, False])
def test_an_endpoints_own_token_is_kept_from_posts_and_proofs_if_secrets_are(deny_secrets):
    token = "plain words that are a token"
    gate = replace(parse_policy("disclose.deny_text = 'z'").disclose, own_secrets=exactly([token]))
    gate = replace(gate, deny_secrets=deny_secrets)
    rule = "disclose.deny_secrets: this endpoint's own key or token" if deny_secrets else None
    post = Post("bob", bytes(22), [text_part(token)], 1)
    assert (gate.refusal(said(token)), gate.proof_refusal(post), gate.refusal(said("hi"))) == (
        rule,
        rule,
        None,
    )
    assert Disclose().proof_refusal(post) is None


def test_the_owner_is_asked_by_the_first_rule_that_matches_or_if_the_post_cannot_be_read(monkeypatch):
    rules = "[[disclose.rules]]\ndeny_text = 'a'\n[[disclose.rules]]\nask_text = ['b', 'c']"
    gate = parse_policy(f"disclose.ask_text = ['c', 'd']\n{rules}").disclose
    asked = [None, "disclose.rules[2].ask_text: pattern 2", "disclose.ask_text: pattern 2"]
    assert [gate.question(said(text)) for text in "acd"] == asked
    assert (
        parse_policy("[[disclose.rules]]\nto = 'alice'\nask_text = 'a'").disclose.question(said("a")) is None
    )
    monkeypatch.setattr(limits, "GATE_STEPS", 1)
    assert gate.question(said("a")) == "disclose.ask_text: the post is too costly to check"
    assert Disclose().question(said("a")) is None


def propose(room, author, thread):
    room.place = thread and Place(thread)
    verdict = room.verdict(author, control=PROPOSE)
    return verdict or room.post(author, control=PROPOSE)


def test_each_member_has_so_many_proposals_open_in_threads(monkeypatch):
    monkeypatch.setattr(limits, "THREAD_PROPOSALS", 2)
    room = Room("a", "b")
    tries = ("a", "1"), ("a", "2"), ("a", "3"), ("a", "2"), ("a", None), ("b", "3")
    assert [one for one in tries if propose(room, *one) == "overloaded"] == [("a", "3")]


def test_so_many_threads_have_a_contract_in_force(monkeypatch):
    monkeypatch.setattr(limits, "THREAD_CONTRACTS", 2)
    room = Room("a", "b")
    for id in [propose(room, "a", thread) for thread in "123"][:2]:
        assert propose(room, "b", "4") != "overloaded"
        room.post("b", control=c.Decide(id, "accept"))
    assert propose(room, "b", "5") == "overloaded" != propose(room, "b", None)


def test_a_post_bears_on_the_thread_of_what_it_names_and_the_norms_rest_only_when_nothing_is_open():
    room = Room("a", "b")
    room.place = Place("asked")
    gather = room.ask("a", Question("gather", 5))
    assert room.ledger.at_rest
    proposal = propose(room, "a", "proposed")
    assert not room.ledger.at_rest
    room.place = Place("own")
    controls = (
        None,
        c.Answer(gather),
        c.Answer("0" * 40),
        c.Decide(proposal, "end"),
        c.Decide("0" * 40, "end"),
    )
    threads = [room.ledger.thread_of(room.draft("b", 1, control)) for control in controls]
    assert threads == ["own", "asked", "own", "proposed", None]
    room.post("b", control=c.Decide(proposal, "reject"))
    assert room.ledger.at_rest
    room.ask("a", Question("all_gather", 5))
    assert not room.ledger.at_rest


def test_a_threads_contract_moves_on_with_the_result_that_it_awaits():
    room, ask = Room("a", "b"), {"name": "ask", "role": "chair", "to": "done", "ask": {"kind": "all_gather"}}
    other = room.ask("a", Question("all_gather", 5))
    room.place = Place("vote")
    id = room.post("a", control=replace(PROPOSE, contract=contract(open={"moves": [ask]})))
    room.post("b", control=c.Decide(id, "accept"))
    awaited = room.ask("a", Question("all_gather", 5))
    room.place = None
    for operation, told in (other, []), (awaited, [("ended", "vote")]):
        room.post("b", 1, c.Answer(operation))
        assert [(notice.event, notice.thread) for notice in room.happened[1:]] == told


def test_an_answer_is_signed_until_the_very_deadline():
    room = Room("a", "b")
    id = room.ask("a", Question("all_gather", 5))
    deadline = room.ledger.operations[id].deadline_at / 1000
    verdicts = [room.verdict("b", 1, c.Answer(id), now) for now in (deadline - 0.001, deadline)]
    assert verdicts == [None, "operation_closed"]


@pytest.mark.parametrize(
    ("control", "names"),
    [
        (None, False),
        ({"kind": "request", "question": {"schema_rules": 2}}, True),
        ({"kind": "request", "question": {}}, False),
        ({"kind": "propose", "contract": {"schema_rules": 2}}, True),
        ({"kind": "decide", "contract": "schema_rules"}, False),
    ],
)
def test_only_a_request_or_proposal_can_name_rules_that_the_first_release_lacks(control, names):
    assert c.names_schema_rules(Post("a", bytes(22), [data_part(1)], 1, None, control)) is names


@pytest.mark.parametrize(
    ("one", "other", "equal"),
    [
        ([1.0, 1.5], [1, 1.5], True),
        ([1.0, 1.5], [1, 1], False),
        (-(2.0**63), -(2**63), True),
        (2.0**63, 2**63, True),
        (2.0**64, 2**64 - 1, False),
    ],
)
def test_numbers_are_equal_by_value_in_results_and_in_schemas(one, other, equal):
    assert (spelling(one) == spelling(other)) is equal
    assert (misfit({"enum": [one]}, other, 2) is None) is equal


def test_a_schema_may_list_every_type():
    every = ["null", "boolean", "integer", "number", "string", "array", "object"]
    assert schema_problem({"type": every}, 2) is None
