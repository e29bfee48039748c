"""What an agent is told about its sends, and what it may ask."""

import inspect

import pytest
from msgspec.structs import replace

from rooms import contract
from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.switchboard import Endpoint
from watched import TRIO, Watched, data, reason

HELLO = api.SendPost("agent:bob", "hello")
POLL = {"kind": "all_gather", "deadline_seconds": 5}
VETO = '[sign]\ndeny_text = ["veto"]'


@pytest.fixture
def pair():
    return Watched("alice", "bob")


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"timeout": -0.5}, "timeout must be"),
        ({"timeout": limits.SEND_TIMEOUT + 0.5}, "timeout must be"),
        ({"expires_in": float("nan")}, "expires_in must be"),
        ({"expires_in": limits.EXPIRES_IN + 1}, "expires_in must be"),
        ({"key": ""}, "a key is"),
        ({"key": "k" * (limits.SEND_KEY_LENGTH + 1)}, "a key is"),
        ({"key": "a\ud800"}, "a key is"),
        ({"key": "\udfff"}, "a key is"),
        ({"decline": True}, "decline needs answers"),
        ({"operation": POLL, "answers": "0" * 40}, "cannot both"),
        ({"operation": POLL | {"deadline_seconds": 0}}, "operation is malformed"),
        ({"operation": POLL | {"quorum": 2}}, "operation is malformed"),
        ({"operation": POLL | {"reduce": "sum"}, "to": "agent:nobody"}, "takes reduce"),
    ],
)
def test_a_send_with_a_bad_param_is_refused_with_the_cause(pair, params, cause):
    failure = pair.one("alice", replace(HELLO, **params))
    assert failure.reason == "invalid_content" and cause in failure.message
    assert pair.said == []


def test_a_param_may_reach_its_limit(pair):
    for params in (
        {"timeout": 0, "key": "k"},
        {"timeout": limits.SEND_TIMEOUT, "expires_in": limits.EXPIRES_IN},
        {"key": "é\ue000" * (limits.SEND_KEY_LENGTH // 2)},
    ):
        assert pair.one("alice", replace(HELLO, **params)).operation_id is None
    assert pair.one("alice", "no such request").reason == "invalid_request"


def test_a_delivery_says_who_wrote_what_where_and_when(pair):
    sent = pair.one("alice", HELLO)
    [delivery] = pair.inbox("bob")
    assert delivery == {
        "delivery_id": delivery["delivery_id"],
        "kind": "message",
        "post_id": sent.post_id,
        "address": "agent:alice",
        "sender": "agent:alice",
        "members": ["agent:alice", "agent:bob"],
        "content": [text_part("hello")],
        "sent_at": "2030-03-17T17:46:40.000Z",
    }
    assert pair.settles() and pair.wakings == {"bob": 1}


def test_a_key_is_bound_to_all_that_the_send_means():
    script = Watched("alice", "bob", "carol")
    id = script.send("bob", "agent:alice", "?", operation=POLL)[0].operation_id
    first = api.SendPost("agent:bob", data(1), "k", answers=id)
    sent = script.one("alice", first)
    assert script.one("alice", replace(first, to="Agent: Bob", timeout=9)) == sent
    for change in {"to": "agent:carol"}, {"content": data(2)}, {"answers": None}, {"decline": True}:
        assert script.one("alice", replace(first, **change)).reason == "key_conflict"
    asked = script.one("alice", replace(HELLO, key="q", operation=POLL))
    conflict = script.one("alice", replace(HELLO, key="q"))
    assert conflict.details == {"post_id": asked.post_id, "operation_id": asked.post_id}


def test_a_key_that_is_repeated_at_any_moment_makes_one_post(pair):
    class Repeating:
        """An agent that asks again after each step of its endpoint."""

        def handle(self, event, now):
            effects = [*alice.handle(event, now)]
            if ids:
                effects += alice.handle(n.Request(ids.pop(), send), now)
            answers.extend(effect.result for effect in effects if isinstance(effect, n.Reply))
            return [effect for effect in effects if not isinstance(effect, n.Reply)]

    alice, send, ids, answers = pair.nodes["alice"], replace(HELLO, key="k"), [*range(100, 130)], []
    pair.nodes["alice"] = Repeating()
    pair.ask("alice", send)
    assert (len(answers), len(set(answers)), pair.texts("bob")) == (31, 1, ["hello"])


def test_a_key_is_not_used_up_by_a_send_that_was_never_taken(pair):
    failure = pair.one("alice", replace(HELLO, to="group:bob,nobody", key="k"))
    assert failure.reason == "unknown_agent" and "no agent:nobody:" in failure.message
    assert reason(pair.one("alice", replace(HELLO, key="k"))) == "sent"


def test_each_caller_is_answered_at_its_own_timeout_or_when_the_post_is_certified(pair):
    pair.crash("bob")
    results = pair.ask("alice", *(replace(HELLO, key="k", timeout=timeout) for timeout in (4, 2, 500, 4.25)))
    for seconds, pending in (1.9, 0), (0.2, 1), (1.8, 1), (0.2, 2), (0.2, 3):
        pair.wait(seconds)
        assert list(map(reason, results)).count("pending") == pending
    assert "waiting for agent:bob:" in results[0].message
    assert pair.one("alice", api.GetStatus()).outbox == [api.Stalled("agent:bob", 1, ["agent:bob"])]
    pair.start("bob")
    assert pair.settles() and results[2] == api.Sent(results[0].details["post_id"], "agent:bob")
    assert pair.one("alice", api.GetStatus()).outbox == []
    pair.crash("bob")
    later = pair.ask("alice", replace(HELLO, timeout=600))
    pair.wait(601)
    assert reason(later[0]) == "pending"


def test_a_failure_reaches_the_inbox_only_if_its_first_caller_was_not_there_to_hear_it(pair):
    pair.set_policy("bob", VETO)
    failure = pair.send("alice", "agent:bob", "veto")[0]
    assert (failure.reason, failure.message, pair.inbox("alice")) == (
        "refused",
        "agent:bob refused to sign it",
        [],
    )
    assert list(failure.details) == ["post_id"]
    pair.crash("bob")
    asking = api.SendPost("agent:bob", "veto?", "k", operation=POLL | {"deadline_seconds": 500})
    pair.ask("alice", asking)
    pair.restart("alice")
    again = pair.ask("alice", asking)
    pair.start("bob")
    pair.wait(20)
    [told], id = pair.inbox("alice"), again[0].details["post_id"]
    assert (told["kind"], told["reason"], told["post_id"], told["operation_id"]) == (
        "failure",
        "refused",
        id,
        id,
    )
    assert told["sent_at"].startswith("2030-03-17T17:4") and pair.notes["alice"]["post_refused"] == 2


@pytest.mark.parametrize(("away", "ends"), [(999.875, "sent"), (1000, "expired")])
def test_a_post_expires_on_the_millisecond(pair, away, ends):
    pair.ask("alice", HELLO)
    pair.wait(50)
    pair.crash("router")
    result = pair.ask("alice", replace(HELLO, expires_in=1000, timeout=2000))
    pair.now += away
    pair.start("router")
    assert reason(result[0]) == ends


def test_pending_posts_keep_their_order_across_restarts_and_their_delay_is_counted(pair):
    pair.crash("bob")
    for texts in "ab", "cd", "e":
        pair.ask("alice", *(replace(HELLO, content=text) for text in texts))
        pair.restart("alice")
    pair.wait(7)
    pair.start("bob")
    assert pair.settles() and pair.texts("bob") == list("abcde")
    assert pair.notes["bob"]["posts_committed"] == 5 and pair.notes["bob"]["send_seconds"] == 0
    assert 7 <= pair.notes["alice"]["send_seconds"] / pair.records("alice") < 30


def post_size():
    script = Watched("alice", "bob")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "POST_BYTES", 0)
        failure = script.one("alice", HELLO)
    assert failure.reason == "too_large"
    return int(failure.message.split()[3])


@pytest.mark.parametrize(
    ("changed", "taken"),
    [
        ({"WAITING_SENDS": 3}, 3),
        ({"CONVERSATION_OUTBOX_POSTS": 3}, 3),
        ({"CONVERSATION_OUTBOX_BYTES": 3}, 3),
        ({"OUTBOX_POSTS": 3}, 3),
        ({"OUTBOX_BYTES": 3}, 3),
        # Once half of the endpoint's room is used, a conversation gets a 32nd of its own.
        ({"OUTBOX_POSTS": 4, "CONVERSATION_OUTBOX_POSTS": 64}, 2),
        ({"OUTBOX_POSTS": 4, "CONVERSATION_OUTBOX_POSTS": 96}, 3),
        ({"OUTBOX_POSTS": 6, "CONVERSATION_OUTBOX_POSTS": 32}, 3),
        ({"OUTBOX_BYTES": 4, "CONVERSATION_OUTBOX_BYTES": 64}, 2),
        ({"OUTBOX_BYTES": 6, "CONVERSATION_OUTBOX_BYTES": 32}, 3),
    ],
)
def test_the_outbox_takes_so_many_posts_and_has_room_again_once_they_are_certified(
    pair, monkeypatch, changed, taken
):
    monkeypatch.setattr(limits, "POST_BYTES", size := post_size())
    for limit, posts in changed.items():
        monkeypatch.setattr(limits, limit, posts * size if "BYTES" in limit else posts)
    for _ in range(2):
        results = pair.ask("alice", *[HELLO] * 5)
        assert list(map(reason, results)) == ["sent"] * taken + ["overloaded"] * (5 - taken)


@pytest.mark.parametrize("limit", ["RECORD_POSTS", "RECORD_BYTES"])
def test_a_full_record_leaves_the_rest_to_the_next(pair, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2 * post_size() if "BYTES" in limit else 2)
    pair.ask("alice", *[HELLO] * 6)
    assert (pair.records("bob"), len(pair.inbox("bob"))) == (3, 6)


def test_sends_that_arrive_together_keep_their_order_whatever_each_needs(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 0)
    script = Watched("alice", "bob", "carol")
    sends = [
        api.SendPost("agent:bob", "1", "key"),
        api.SendPost("group:bob,nobody", "lost", operation={"kind": "gather", "deadline_seconds": 5}),
        api.SendPost("agent:bob", "2", operation=POLL),
        api.SendPost(TRIO, "3"),
        api.SendPost("agent:bob", "4"),
    ]
    assert list(map(reason, script.ask("alice", *sends))) == ["sent", "unknown_agent", "sent", "sent", "sent"]
    assert [text for text in script.texts("bob") if text != "3"] == ["1", "2", "4"]
    assert script.settles()


def test_a_repeat_gets_its_first_answer_though_the_policy_has_changed(pair):
    sent = pair.one("alice", replace(HELLO, key="k"))
    pair.set_policy("alice", "disclose.deny_text = 'hello'")
    assert pair.one("alice", replace(HELLO, key="k")) == sent


def test_the_inbox_is_read_in_pages_and_kept_until_it_is_acknowledged(pair, monkeypatch):
    monkeypatch.setattr(limits, "INBOX_PAGE", 3)
    monkeypatch.setattr(limits, "ACK_IDS", 2)
    pair.ask("alice", *(replace(HELLO, content=text) for text in "abcd"))
    a, b, c = (delivery["delivery_id"] for delivery in pair.inbox("bob"))
    pages = pair.ask("bob", api.ReadInbox(limit=0), api.ReadInbox(f" {a.upper()} ", 2), api.ReadInbox(c))
    assert [(len(page.deliveries), page.cursor) for page in pages[:2]] == [(1, a), (2, c)]
    assert pair.one("bob", api.ReadInbox(pages[2].cursor)) == api.InboxPage([], pages[2].cursor)
    refused = pair.ask("bob", api.Acknowledge([a, b, c]), api.Acknowledge([a, "3"]), api.ReadInbox("3"))
    assert list(map(reason, refused)) == ["too_large", "invalid_request", "invalid_request"]
    assert pair.one("bob", api.Acknowledge([b, c])) is None
    pair.restart("bob")
    assert pair.texts("bob") == ["a", "d"] and pair.wakings["bob"] == 1


def test_a_cursor_still_leads_on_after_the_inbox_was_emptied_and_the_endpoint_restarted(pair):
    pair.ask("alice", *[HELLO] * 20)
    cursor = pair.take("bob")[-1]["delivery_id"]
    pair.restart("bob")
    pair.ask("alice", HELLO)
    assert len(pair.one("bob", api.ReadInbox(cursor)).deliveries) == 1


def test_every_kind_of_send_waits_thirty_seconds_by_default(pair):
    proposal = api.ProposeContract("agent:bob", contract(open={}), {"chair": ["alice"], "floor": ["bob"]})
    pair.one("alice", proposal)
    pair.crash("bob")
    results = pair.ask("alice", HELLO, proposal, api.DecideContract("agent:bob", "reject"))
    pair.wait(29.75)
    assert results == [None] * 3
    pair.wait(0.25)
    assert list(map(reason, results)) == ["pending"] * 3


def test_the_key_of_a_post_that_failed_stands_for_that_failure(pair):
    pair.set_policy("bob", VETO)
    first = pair.send("alice", "agent:bob", "veto", key="k")[0]
    pair.set_policy("bob", "")
    again = pair.send("alice", "agent:bob", "veto", key="k")[0]
    assert (again.reason, again.message, again.details) == ("refused", first.message, first.details)


@pytest.mark.parametrize("registry_returns", [True, False])
def test_a_send_that_waits_for_the_registry_goes_into_a_conversation_that_the_peer_starts(registry_returns):
    script = Watched("alice", "bob")
    script.send("bob", "group:alice,nobody", "only to learn Alice's card")
    script.crash("registry")
    result = script.ask("alice", HELLO)
    script.send("bob", "agent:alice", "first")
    if registry_returns:
        script.start("registry")
    assert script.settles() and reason(result[0]) == "sent"
    assert (script.texts("alice"), script.texts("bob"), script.records("alice")) == (["first"], ["hello"], 2)


def test_sends_that_wait_for_the_same_cards_share_one_lookup_and_its_failure():
    script = Watched("alice", "bob", "carol")
    script.crash("registry")
    gather = api.SendPost(TRIO, "?", operation={"kind": "gather", "deadline_seconds": 99})
    results = script.ask("alice", HELLO, gather, HELLO)
    script.wait(limits.LOOKUP_TIMEOUT)
    assert list(map(reason, results)) == ["unavailable"] * 3
    script.start("registry")
    assert list(map(reason, script.ask("alice", HELLO, gather))) == ["sent"] * 2


@pytest.mark.parametrize("call", api.Call.__subclasses__(), ids=lambda call: call.__name__)
def test_the_switchboard_has_a_case_for_every_call(call):
    assert f"api.{call.__name__}(" in inspect.getsource(Endpoint._serve)
