"""The Ledger's rules, post by post: operations first, then contracts."""

import msgspec
import pytest

from rooms import Room, contract
from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Question, commitment
from sharness_protocol.norms.contracts import to_json
from sharness_protocol.norms.ledger import Said

POLL, SEALED, GATHER = (
    Question("all_gather", 5),
    Question("all_gather", 5, sealed=True),
    Question("gather", 5),
)
NONCE, NOBODYS = "0" * 64, "0" * 40
NO_ANSWER = {"status": "no_answer"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "all_reduce"}, "takes reduce"),
        ({"kind": "all_gather", "reduce": "sum"}, "takes reduce"),
        ({"kind": "gather", "sealed": True}, "already private"),
        ({"kind": "gather", "include_self": True}, "already private"),
        ({"kind": "gather", "schema": {"type": 1}}, "the schema cannot be used: $.type"),
    ],
)
def test_a_question_that_makes_no_sense_is_not_signed(fields, cause):
    room = Room("a", "b")
    objection = room.ledger.objection(room.request("a", Question(deadline_seconds=5, **fields)), None)
    assert objection.reason == "invalid_content" and cause in objection.message


def test_what_counts_as_an_answer():
    longest, question = "x" * (limits.ANSWER_BYTES - 2), Question("gather", 5, {"type": "string"})
    assert question.outcome([data_part(longest)]) == {"status": "answered", "value": longest}
    for content in [text_part("x")], [data_part("x")] * 2, [data_part(longest + "x")], [data_part(1)]:
        assert question.outcome(content)["status"] == "invalid"
    declined = question.outcome([text_part(longest)], declined=True)
    assert declined == {"status": "declined", "reason": "x" * (limits.ANSWER_BYTES // 4)}
    for how, value in ("sum", 1.5), ("max", 1), ("intersection", []), ("majority", "x"):
        assert Question("all_reduce", 5, reduce=how).misfit([data_part(value)]) is None


@pytest.mark.parametrize(
    ("how", "values", "spelling"),
    [
        ("sum", [2**64 - 2, 1], "18446744073709551615"),
        ("sum", [2**64 - 1, 1], "1.8446744073709552e+19"),
        ("sum", [-(2**63), 0], "-9223372036854775808"),
        ("sum", [-(2**63), -1], "-9.223372036854776e+18"),
        ("majority", [0, [1.0], [1]], "[1.0]"),
        ("majority", [1.5, 1.25, 2, 2], "2"),
        ("intersection", [[3, 1, 2], [2, 3.0]], "[3, 2]"),
    ],
)
def test_a_result_has_one_spelling(how, values, spelling):
    outcomes = {f"m{n}": {"status": "answered", "value": value} for n, value in enumerate(values)}
    assert repr(Question("all_reduce", 5, reduce=how).result(outcomes)["value"]) == spelling


@pytest.mark.parametrize(
    ("value", "control"),
    [
        (1, {"kind": "novelty"}),
        (1, c.Close(NOBODYS, "answers")),
        (None, c.Answer(NOBODYS)),
        (None, {"kind": "withdraw", "x": 1}),
    ],
)
def test_a_malformed_control_is_not_signed_and_does_nothing(value, control):
    room = Room("a", "b")
    assert room.verdict("a", value, control) == "invalid_control"
    room.post("a", value, control)
    assert room.happened == []


@pytest.mark.parametrize(
    ("after", "reason"),
    [(-limits.CLOCK_SKEW - 0.25, "early"), (-limits.CLOCK_SKEW, None), (4.75, None), (5, "expired")],
)
def test_a_request_is_signed_only_in_its_time(after, reason):
    room = Room("a", "b")
    request = room.request("a", POLL)
    objection = room.ledger.objection(request, request.post.sent_at / 1000 + after)
    assert (objection and objection.reason) == reason


def test_a_deadline_counts_from_the_send_and_a_gather_is_direct():
    room = Room("a", "b", "c")
    assert room.verdict("a", "?", c.Request(POLL, 2 * 10**12)) == "invalid_content"
    assert room.ledger.objection(room.request("a", GATHER), None).message == "gather is direct"


def test_each_requester_has_a_quota_of_each_sort_of_operation(monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS_PER_REQUESTER", 2)
    monkeypatch.setattr(limits, "OPEN_GATHERS", 1)
    room = Room("a", "b")

    def full(author, question, now=1_900_000_001):
        objection = room.ledger.objection(room.request(author, question), now)
        return bool(objection) and objection.reason == "overloaded"

    room.ask("a", POLL)
    assert not full("a", GATHER)
    gather = room.ask("a", GATHER)
    assert full("a", GATHER) and not (full("a", GATHER, None) or full("b", GATHER) or full("a", POLL))
    room.ask("a", POLL)
    assert full("a", POLL, None) and not full("b", POLL)
    room.ledger.take_changed()
    room.ledger.forget(gather)
    assert not full("a", GATHER) and list(room.ledger.take_changed()) == [gather]


def test_each_member_that_was_asked_answers_once_and_the_last_answer_concludes():
    room = Room("a", "b", "c")
    id = room.ask("a", POLL)
    assert room.verdict("a", 1, c.Answer(id)) == room.verdict("b", 1, c.Answer(NOBODYS)) == "operation_closed"
    assert room.verdict("b", None, c.Commit(id, NONCE)) == "invalid_control"
    room.ledger.take_changed()
    room.post("b", 1, c.Answer(id))
    assert (room.happened, list(room.ledger.take_changed())) == ([], [id])
    assert room.verdict("b", 2, c.Answer(id)) == "operation_closed"
    room.post("c", "busy", c.Answer(id, decline=True))
    assert room.outcomes() == {
        "b": {"status": "answered", "value": 1},
        "c": {"status": "declined", "reason": '"busy"'},
    }
    assert room.ledger.operations == {}


def test_a_close_is_due_at_the_deadline_and_only_for_the_phase_that_is_open():
    room = Room("a", "b")
    gather, id = room.ask("a", GATHER), room.ask("a", Question("all_gather", 5, include_self=True))
    due, close = room.posts[-1].post.sent_at / 1000 + 5, c.Close(id, "answers")
    assert room.ledger.clockwork() == [(pytest.approx(due, abs=1e-4), close)]
    [(due, _)] = room.ledger.clockwork()
    assert [room.verdict("b", None, close, now) for now in (due - 0.01, due, None)] == ["early", None, None]
    for harmless in c.Close(id, "reveals"), c.Close(gather, "answers"), c.Close(NOBODYS, "answers"):
        assert room.verdict("b", None, harmless, 0) is None
        room.post("b", None, harmless)
        assert room.happened == []
    room.post("b", None, close)
    assert room.outcomes() == {"a": NO_ANSWER, "b": NO_ANSWER}


def test_sealed_answers_are_revealed_only_once_no_more_can_be_given():
    room = Room(*"abcdef")
    id = room.ask("a", SEALED)
    reveal = c.Reveal(id, NONCE)
    for name in "bcd":
        room.post(name, None, c.Commit(id, commitment(id, name, NONCE, [data_part(7)])))
    room.post("e", "no", c.Answer(id, decline=True))
    assert room.verdict("b", 7, reveal) == room.verdict("b", None, c.Commit(id, NONCE)) == "operation_closed"
    room.post("a", None, c.Close(id, "answers"), now=100)
    room.post("b", 7, reveal, now=105)
    assert room.happened == []
    deadline = room.ledger.operations[id].deadline_at / 1000
    assert room.ledger.clockwork() == [(deadline + limits.REVEAL_SECONDS, c.Close(id, "reveals"))]
    for late in (
        ("f", None, c.Commit(id, NONCE)),
        ("f", 7, reveal),
        ("b", 7, reveal),
        ("c", 7, c.Reveal(NOBODYS, NONCE)),
    ):
        assert room.verdict(*late) == "operation_closed"
    room.post("c", 7, reveal)
    room.post("a", None, c.Close(id, "reveals"))
    outcomes = room.outcomes()
    assert [outcomes[name].get("value") for name in "bc"] == [7, 7] and outcomes["f"] == NO_ANSWER
    assert outcomes["d"] == NO_ANSWER | {"reason": "not revealed"}


TALK = contract(
    open={
        "moves": [
            {"name": "finish", "role": "chair", "to": "done", "schema": {"const": "bye"}},
            {"name": "poll", "role": "chair", "to": "polled", "ask": {"kind": "all_gather"}},
            {"name": "speak", "role": "floor", "to": "open", "in_turn": True},
            {"name": "remark", "role": "chair", "to": "open", "schema": {"type": "integer"}},
        ],
        "timeout_seconds": 20,
        "on_timeout": "open",
    },
    polled={"timeout_seconds": 30, "on_timeout": "done"},
)
CAST = {"chair": ["a"], "floor": ["b", "c"]}


def talking(*others, now=100):
    room = Room("a", "b", "c", *others)
    room.id = room.post("a", None, c.Propose(TALK, CAST))
    for name in room.ledger.members[1:]:
        room.post(name, None, c.Decide(room.id, "accept"), now)
    return room


def test_a_contract_needs_everyone_and_a_rejection_or_a_newer_proposal_ends_the_offer():
    room = Room("a", "b", "c")
    assert room.verdict("a", None, c.Propose(TALK, {"chair": ["a"]})) == "invalid_content"
    assert (
        room.verdict("a", None, c.Propose(msgspec.structs.replace(TALK, start="x"), CAST))
        == "invalid_content"
    )
    replaced, id, rejected, rival = (room.post(name, None, c.Propose(TALK, CAST)) for name in "aabc")
    assert room.events() == [("proposed", rival)]
    room.post("c", None, c.Decide(rejected, "reject"))
    assert room.events() == [("rejected", rejected)]
    idle = [(name, offer, "accept") for offer in (replaced, rejected) for name in "abc"]
    for name, offer, decision in *idle, ("b", id, "end"), ("b", id, "accept"), ("b", id, "accept"):
        room.post(name, None, c.Decide(offer, decision))
        assert room.happened == []
    room.post("c", None, c.Decide(id, "accept"))
    assert room.events() == [("in_force", id)] and room.ledger.contracts.proposed == {}
    assert room.verdict("b", None, c.Propose(TALK, CAST)) == "contract"


def test_only_a_change_of_state_or_turn_puts_off_the_timeout():
    room = talking()
    first = c.Timeout(room.id, 0, "state")
    room.post("a", 1, now=110)
    assert (room.happened, room.ledger.clockwork()) == ([Said()], [(120, first)])
    room.post("b", "my turn", now=115)
    assert room.ledger.clockwork() == [(135, c.Timeout(room.id, 1, "state"))]
    for stale in first, c.Timeout(NOBODYS, 1, "state"), c.Timeout(room.id, 1, "notice"):
        room.post("b", None, stale)
        assert room.happened == []
    assert room.verdict("b", "again") == "contract" and room.verdict("c", "mine") is None
    room.post("a", None, c.Timeout(room.id, 1, "state"), now=135)
    assert room.events() == [("moved", room.id)] and room.verdict("b", "again") is None
    room.post("a", "bye")
    assert room.happened[1].text == "The contract test is over: it reached done." and room.run is None


def test_agents_are_told_what_is_allowed_and_why_a_post_is_not():
    room = talking()
    assert room.run.describe() == {
        "contract_id": room.id,
        "name": "test",
        "state": "open",
        "turn": ["agent:a", "agent:b"],
        "allowed": [
            {"move": "finish", "by": ["agent:a"], "schema": {"const": "bye"}},
            {"move": "poll", "by": ["agent:a"], "ask": {"kind": "all_gather"}},
            {"move": "speak", "by": ["agent:b"]},
            {"move": "remark", "by": ["agent:a"], "schema": {"type": "integer"}},
        ],
    }
    message = room.ledger.objection(room.history.post("a", "words"), None).message
    assert "not finish, since it needs exactly one data part; not poll, since it does not start" in message
    assert message.endswith(
        "allowed now: finish by agent:a; poll by agent:a; speak by agent:b; remark by agent:a"
    )
    assert (
        "not speak, since it is an operation" in room.ledger.objection(room.request("b", POLL), None).message
    )


def test_a_move_that_asks_holds_the_contract_until_its_own_result():
    room = Room("a", "b", "c")
    earlier = room.ask("a", POLL)
    room.id = room.post("a", None, c.Propose(TALK, CAST))
    for name in "bc":
        room.post(name, None, c.Decide(room.id, "accept"))
    id = room.ask("a", POLL)
    assert f"only answers to operation {id}" in room.ledger.objection(room.draft("b", 1), None).message
    assert room.run.describe()["allowed"] == [] and room.run.step == 1
    assert [type(control) for _, control in room.ledger.clockwork()] == [c.Close, c.Close]
    room.post("b", None, c.Close(earlier, "answers"))
    assert room.run.state == "open"
    room.post("b", None, c.Close(id, "answers"), now=200)
    assert room.happened[1].text.endswith("has its result, and is in state polled; allowed now: nothing.")
    [(due, timeout)] = room.ledger.clockwork()
    room.post("b", None, timeout)
    assert (due, room.events(), room.run) == (230, [("ended", room.id)], None)


def test_a_contract_governs_a_gather_too():
    room = Room("a", "b")
    room.agree("round-robin", speakers=["a", "b"])
    assert room.ledger.objection(room.request("a", GATHER), None).reason == "contract"


def test_all_but_one_member_can_end_a_contract_and_it_takes_at_least_two():
    pair = Room("a", "b")
    pair.id = pair.agree("round-robin", speakers=["a", "b"])
    for room, enders in (pair, "aab"), (talking(), "bbc"), (talking("d"), "abbd"):
        room.post("c" if room is not pair else "b", None, c.Decide(NOBODYS, "end"))
        events = []
        for name in enders:
            room.post(name, None, c.Decide(room.id, "end"))
            events += [event for event, _ in room.events()]
        assert events == ["ending"] * (len(enders) - 1) + ["ended"]


def test_one_members_motion_carries_if_nobody_moves_during_the_notice():
    room = talking("d")

    def notices():
        return [(due, control) for due, control in room.ledger.clockwork() if control.of == "notice"]

    room.post("a", None, c.Decide(room.id, "end"), now=101)
    assert "unless a move changes its state or turn within 300 s" in room.happened[0].text
    room.post("b", "still here")
    assert notices() == []
    for name, now in ("a", 110), ("b", 111):
        room.post(name, None, c.Decide(room.id, "end"), now)
    room.post("a", None, c.Timeout(room.id, 1, "state"), now=130)
    [(due, notice)] = notices()
    room.post("c", None, notice)
    assert (due, room.run) == (410, None) and "nobody moved" in room.happened[0].text


def test_a_control_leaves_out_its_defaults():
    assert to_json(c.Answer(NOBODYS)) == {"kind": "answer", "operation": NOBODYS}
    assert to_json(POLL) == {"kind": "all_gather", "deadline_seconds": 5}


def test_an_audit_blames_only_breaches_of_a_contract():
    room = talking()
    began = room.posts[-1].id
    room.post("b", 1, c.Answer(NOBODYS))
    found = room.audit()
    assert (found.breaches, [(term.began, term.ended) for term in found.terms]) == ([], [(began, None)])
