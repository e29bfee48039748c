"""Collective operations between endpoints: requests, answers, deadlines and results."""

import pytest

from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from watched import TRIO, Watched, data, leftovers, reason

NO_ANSWER = {"status": "no_answer"}
CHECK = "check = {file = 'c.py', default = 'deny'}"


@pytest.fixture
def script():
    return Watched("alice", "bob", "carol")


def request(kind, key=None, timeout=300, **fields):
    return api.SendPost(TRIO, "?", key, timeout, operation={"kind": kind, "deadline_seconds": 60} | fields)


def ask(script, kind, **fields):
    return script.one("alice", request(kind, **fields)).operation_id


def answer(script, name, id, value, to=TRIO, **params):
    return script.send(name, to, value if isinstance(value, str) else data(value), answers=id, **params)[0]


def results(script, name):
    return [delivery for delivery in script.inbox(name) if delivery["kind"] == "result"]


def outcomes(script, name):
    [result] = results(script, name)
    return [outcome.get("value", outcome) for outcome in result["outcomes"].values()]


def test_everyone_who_is_asked_gets_the_request_and_everyone_the_same_result(script):
    id = ask(script, "all_reduce", reduce="sum", schema={"minimum": 1})
    [asked] = script.take("bob")
    fields = {"kind": "request", "operation_id": id, "operation": "all_reduce", "schema": {"minimum": 1}}
    fields |= {"reduce": "sum", "sealed": False, "deadline_at": "2030-03-17T17:47:40.000Z"}
    assert asked | fields == asked and script.inbox("alice") == []
    assert "does not fit" in answer(script, "bob", id, 0).message
    assert reason(answer(script, "bob", f" {id.upper()} ", 5)) == "sent"
    script.restart(*script.names)
    assert (
        reason(answer(script, "bob", id, 6)) == reason(answer(script, "alice", id, 6)) == "operation_closed"
    )
    answer(script, "carol", id, "busy", decline=True)
    for name in script.names:
        [result] = results(script, name)
        assert outcomes(script, name) == [5, {"status": "declined", "reason": "busy"}]
        assert (result["value"], result["operation_id"], result["sender"]) == (5, id, None)
        assert "1 of 2 answered" in result["content"][0]["text"] and "unrevealed" not in result
        assert script.notes[name]["operation_concluded"] == 1
    assert script.settles()


def test_one_member_closes_at_the_deadline_and_another_stands_in_if_it_is_down():
    script = Watched("alice", "bob", "carol", "dave")
    send = api.SendPost("group:bob,carol,dave", "?", operation={"kind": "all_gather", "deadline_seconds": 60})
    for closer in range(2):
        script.ask("alice", send)
        records = script.records("dave")
        script.take("dave")
        script.wait(30)
        script.restart("bob")
        if closer:
            script.crash("alice")
        script.wait(30 + closer * limits.DUTY_STAGGER)
        assert results(script, "dave") == []
        script.wait(limits.DUTY_STAGGER / 2)
        assert outcomes(script, "dave") == [NO_ANSWER] * 3
        script.wait(30)
        assert script.records("dave") == records + 1


def test_an_answer_is_sent_once_and_only_until_the_deadline(script):
    id, other = ask(script, "all_gather"), ask(script, "all_gather")
    script.wait(10)
    script.crash("router")
    script.send("bob", TRIO, "an ordinary post")
    pending = script.send("bob", TRIO, data(1), answers=id, timeout=300)
    assert "already on its way" in answer(script, "bob", id, 2).message
    assert answer(script, "bob", other, 2) is None
    script.wait(50)
    assert "it is over" in answer(script, "carol", id, 2).message
    script.start("router")
    assert script.settles() and reason(pending[0]) == "operation_closed"


def test_a_request_that_cannot_be_certified_by_its_deadline_expires(script):
    script.crash("carol")
    result = script.ask("alice", request("all_gather"))
    script.wait(61)
    script.start("carol")
    assert script.settles(failed=True) and reason(result[0]) == "expired" and script.inbox("carol") == []


def test_a_sealed_answer_stays_hidden_and_is_revealed_even_after_a_restart(script):
    id = ask(script, "all_gather", sealed=True, include_self=True)
    assert [each["kind"] for each in script.inbox("alice")] == ["request"]
    answer(script, "bob", id, ["bob's bid"])
    script.wait(10)
    assert not any(b"bob's bid" in row for row in script.storage["carol"].rows.values())
    script.restart("bob")
    answer(script, "carol", id, 2)
    answer(script, "alice", id, "no", decline=True)
    assert script.settles() and results(script, "alice")[0]["unrevealed"] == []
    assert outcomes(script, "alice")[1:] == [["bob's bid"], 2]


def test_a_member_that_never_reveals_is_named():
    script, group = Watched("alice", "bob", "carol", "dave"), "group:alice,bob,carol,dave"
    operation = {"kind": "all_gather", "deadline_seconds": 60, "sealed": True}
    id = script.send("alice", group, "?", operation=operation)[0].operation_id
    answer(script, "dave", id, 1, group)
    script.crash("dave")
    for name in "bob", "carol":
        answer(script, name, id, 2, group)
    script.wait(60 + limits.REVEAL_SECONDS - 0.5)
    assert results(script, "bob") == []
    script.wait(5)
    assert results(script, "bob")[0]["unrevealed"] == ["agent:dave"]


def test_a_close_that_a_member_keeps_refusing_is_tried_ever_more_slowly_until_it_passes(script):
    script.ask(
        "alice", api.SendPost("agent:bob", "?", operation={"kind": "all_gather", "deadline_seconds": 5})
    )
    script.set_policy("bob", "sign.deny = 'alice'")
    script.set_policy("alice", "sign.deny = 'bob'")
    script.wait(5 + 1 + 2 + 4 + 8 + 16 + 30 + 30 + 15)
    assert script.notes["alice"]["post_refused"] == 8
    script.set_policy("bob", "")
    assert script.settles() and [each["kind"] for each in script.take("alice")] == ["result"]


@pytest.mark.parametrize(("rule", "held"), [("bob's", 1), ("carol's", 1), ("alice's", 0), ("nobody's", 0)])
def test_a_result_is_held_for_what_peers_said_in_it(script, rule, held):
    script.set_policy("alice", f'process.deny_text = "{rule}"')
    id = ask(script, "all_gather", include_self=True)
    answer(script, "alice", id, ["alice's"])
    answer(script, "bob", id, ["bob's"])
    answer(script, "carol", id, "carol's", decline=True)
    assert (len(script.held("alice")), len(results(script, "alice"))) == (held, 1 - held)


def test_a_requests_schema_passes_the_gates_like_its_text(script):
    script.set_policy("alice", "disclose.deny_text = 'secret'\nprocess.deny_text = 'bad'")
    script.set_policy("bob", "process.deny_text = 'bad'")
    assert script.one("alice", request("all_gather", schema={"title": "secret"})).reason == "blocked"
    ask(script, "all_gather", schema={"title": "bad"}, include_self=True)
    assert [len(script.inbox(name)) for name in script.names] == [1, 0, 1]


@pytest.mark.parametrize(("kind", "to"), [("all_gather", TRIO), ("gather", "agent:alice")])
@pytest.mark.parametrize("verdicts", [(True, True), (True, False), (False,)])
def test_the_owners_check_sees_each_answer_in_a_result(script, kind, to, verdicts):
    script.set_policy("alice", CHECK)
    id = ask(script, kind)
    for name in "bob", "carol":
        answer(script, name, id, [name], to)
    script.restart("alice")
    script.wait(0)
    for allow in verdicts:
        subject = script.judge("alice", allow)
        assert (subject.principal, subject.content) == (f"{subject.sender}'s owner", data([subject.sender]))
    assert (len(results(script, "alice")), len(script.held("alice"))) == (all(verdicts), not all(verdicts))
    assert script.settles()


@pytest.mark.parametrize("sealed", [False, True])
def test_an_answer_is_a_turn_for_the_loop_breaker_and_a_result_is_never_held_by_it(script, sealed):
    script.set_policy("bob", "loop_breaker.limits = [[1, 600]]")
    for _ in range(3):
        id = ask(script, "all_gather", sealed=sealed)
        answer(script, "bob", id, 1)
        script.wait(65)
    assert [held.delivery["kind"] for held in script.held("bob")] == ["request"]
    assert len(results(script, "bob")) == 3


def test_a_gather_asks_each_member_in_private_and_only_its_requester_gets_a_result(script):
    sent = script.one("alice", request("gather", "k"))
    id = sent.operation_id
    assert [(each["address"], each["operation_id"]) for each in script.take("bob")] == [("agent:alice", id)]
    assert reason(answer(script, "bob", id, 1)) == "operation_closed"
    answer(script, "bob", id, 1, "agent:alice")
    script.restart("alice")
    assert script.one("alice", request("gather", "k")) == sent and script.inbox("alice") == []
    answer(script, "carol", id, 2, "agent:alice")
    assert (outcomes(script, "alice"), results(script, "alice")[0]["address"]) == ([1, 2], TRIO)
    script.wait(20)
    assert script.quiet and script.settles() and script.inbox("bob") == []
    assert script.notes["alice"]["operation_concluded"] == 1


@pytest.mark.parametrize(("there", "away"), [("bob", "carol"), ("carol", "bob")])
def test_a_gather_returns_with_its_first_copy_and_ends_at_its_deadline(script, there, away):
    script.crash(away)
    sent = script.one("alice", request("gather", "k"))
    assert script.one("alice", request("gather", "k")) == sent
    answer(script, there, sent.operation_id, 1, "agent:alice")
    script.wait(30)
    script.restart("alice")
    script.wait(29.75)
    assert script.inbox("alice") == []
    script.wait(0.25)
    assert outcomes(script, "alice") == ([1, NO_ANSWER] if there == "bob" else [NO_ANSWER, 1])
    script.start(away)
    assert script.settles(failed=True) and len(script.inbox("alice")) == 1


def test_a_gather_that_nobody_answers_is_forgotten_by_all(script):
    ask(script, "gather")
    assert leftovers(script.storage["bob"]) and script.settles()
    assert outcomes(script, "alice") == [NO_ANSWER] * 2 and script.records("bob") == 1


@pytest.mark.parametrize("refuser", ["bob", "carol"])
def test_a_gather_goes_on_without_a_member_that_refuses_it_and_fails_if_all_do(script, refuser):
    [other] = {"bob", "carol"} - {refuser}
    script.set_policy(refuser, "sign.deny = 'alice'")
    answer(script, other, ask(script, "gather"), 1, "agent:alice")
    assert script.take("alice")[0]["outcomes"][f"agent:{refuser}"] == NO_ANSWER | {"reason": "refused"}
    script.set_policy(other, "sign.deny = 'alice'")
    failure = script.one("alice", request("gather"))
    assert (failure.reason, failure.message) == ("refused", "every member refused it")
    assert script.settles(failed=True) and script.inbox("alice") == []


def test_a_gather_that_reaches_nobody_is_pending_and_then_expires(script):
    script.crash("router")
    callers = [script.ask("alice", request("gather", "k", timeout)) for timeout in (1, 300)]
    script.wait(61)
    assert callers[0][0].details["waiting_for"] == ["agent:bob", "agent:carol"]
    assert reason(callers[1][0]) == "expired"
    script.restart("alice")
    last = script.ask("alice", request("gather", "k"))
    script.start("router")
    assert script.settles(failed=True) and reason(last[0]) == "expired"
    assert script.inbox("alice")[-1]["reason"] == "expired"


def test_a_gathers_result_is_held_for_a_bad_answer(script):
    script.set_policy("alice", "process.deny_text = 'bad'")
    id = ask(script, "gather")
    answer(script, "bob", id, "bad", "agent:alice", decline=True)
    assert script.settles() and script.inbox("alice") == []
    assert script.held("alice")[0].delivery["outcomes"]["agent:bob"]["reason"] == "bad"


@pytest.mark.parametrize(
    ("limit", "kind"), [("OPEN_GATHERS", "gather"), ("OPERATIONS_PER_REQUESTER", "all_gather")]
)
def test_only_so_many_operations_are_open_at_once(script, monkeypatch, limit, kind):
    monkeypatch.setattr(limits, limit, 2)
    for _ in range(2):
        assert [reason(script.one("alice", request(kind))) for _ in range(3)] == [
            "sent",
            "sent",
            "overloaded",
        ]
        assert script.settles()


def test_a_request_and_ordinary_posts_that_arrive_together_all_get_through(script):
    script.ask("alice", api.SendPost(TRIO, "before"), request("all_gather"), api.SendPost(TRIO, "after"))
    assert [each["content"] for each in script.inbox("bob")] == [
        [text_part(text)] for text in ("before", "?", "after")
    ]


def test_an_answer_that_a_policy_refuses_is_not_said_to_be_late(script):
    id = ask(script, "all_gather")
    script.set_policy("carol", "sign.deny = 'bob'")
    assert answer(script, "bob", id, 1).message == "agent:carol refused to sign it"
