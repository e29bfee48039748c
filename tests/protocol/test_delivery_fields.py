"""Exactly what the agent is told of each happening, and whose words the gates see in it."""

from types import SimpleNamespace

import pytest

from sharness_protocol.communication.content import data_part, text_part, timestamp
from sharness_protocol.communication.records import Place
from sharness_protocol.endpoint.conversation.outputs import Committed
from sharness_protocol.endpoint.delivery.notices import of_failure, of_post
from sharness_protocol.endpoint.store.rows import Receipt
from sharness_protocol.norms.collectives import Operation, Question
from sharness_protocol.norms.ledger import Concluded, Notice, Opened, Said
from signed_history import History
from watched import TRIO

HISTORY = History("alice", "bob", "carol")
SEAT = SimpleNamespace(me="alice", address=TRIO, members=HISTORY.members)
MEMBERS = ["agent:alice", "agent:bob", "agent:carol"]
EARLIER = "0" * 40
POST = HISTORY.post("bob", "hi", place=Place("own", EARLIER))
COMMON = {"post_id": POST.id, "address": TRIO, "members": MEMBERS, "sent_at": timestamp(POST.post.sent_at)}
BOBS = COMMON | {"sender": "agent:bob", "content": [text_part("hi")], "thread": "own", "reply_to": EARLIER}
IN_FORCE = {"name": "haggle", "state": "open", "allowed": [{"move": "bid", "ask": {"schema": "terms"}}]}


def told(happening, post=POST, contract=None, seen="no"):
    [(fields, subjects)] = of_post(SEAT, Committed(post, [happening], contract, seen))
    return fields, [(one.sender, one.said) for one in subjects]


def test_a_message_has_its_place_and_the_contract_whose_words_are_nobodys():
    words = [text_part("hi"), text_part("own")]
    assert told(Said()) == (BOBS | {"kind": "message"}, [("bob", words)])
    assert told(Said(), contract=IN_FORCE, seen="perhaps") == (
        BOBS | {"kind": "message", "contract": IN_FORCE, "recovered": True},
        [("bob", words), ("", [data_part(["haggle", "open", ["bid", None, "terms"]])])],
    )


@pytest.mark.parametrize(("place", "label"), [(None, []), (Place("own"), [data_part({"thread": "own"})])])
def test_the_owners_check_sees_a_posts_control_and_label_as_content(place, label):
    post = HISTORY.post("bob", "hi", place=place, control={"kind": "answer"})
    [(_, [subject])] = of_post(SEAT, Committed(post, [Said()], None))
    assert subject.content == [text_part("hi"), data_part({"kind": "answer"}), *label]


def test_a_request_says_all_that_an_answer_needs():
    question = Question("all_reduce", 5, {"type": "integer"}, "sum", sealed=True)
    fields, _ = told(Opened(Operation(POST.id, "bob", ["alice"], question, 7000)))
    asked = {"operation": "all_reduce", "schema": {"type": "integer"}, "reduce": "sum", "sealed": True}
    assert fields == BOBS | asked | {
        "kind": "request",
        "operation_id": POST.id,
        "deadline_at": timestamp(7000),
    }


@pytest.mark.parametrize("sealed", [True, False])
def test_a_result_is_in_its_requests_thread_and_shows_the_gates_each_peers_own_words(sealed):
    outcomes = {
        "alice": {"status": "answered", "value": 1},
        "bob": {"status": "declined", "reason": "a\nb"},
        "carol": {"status": "answered", "value": 2},
    }
    question = Question("all_gather", 5, sealed=sealed)
    fields, words = told(Concluded(Operation("op", "carol", [], question, 0, outcomes, thread="asked")))
    result = {"outcomes": dict(zip(MEMBERS, outcomes.values(), strict=True))}
    content = [
        text_part("The all_gather op is over: 2 of 3 answered. The values are theirs."),
        data_part(result),
    ]
    own = {"kind": "result", "sender": None, "content": content, "operation_id": "op", "thread": "asked"}
    assert fields == COMMON | own | result | ({"unrevealed": []} if sealed else {})
    assert words == [
        ("bob", [data_part(["a\nb", "ab", "a", "b"])]),
        ("carol", [data_part(2)]),
        ("carol", []),
        ("", [data_part(["asked"])]),
    ]


@pytest.mark.parametrize(
    ("event", "speakers"),
    [("proposed", ["bob"]), ("rejected", ["bob"]), ("ending", ["bob"]), ("in_force", []), ("ended", [])],
)
def test_news_of_a_contract_is_its_authors_only_if_one_member_brought_it_about(event, speakers):
    text = "The contract haggle is over: it reached done."
    fields, words = told(Notice(event, "id", text))
    own = {
        "kind": "contract",
        "sender": None,
        "content": [text_part(text)],
        "event": event,
        "contract_id": "id",
    }
    assert fields == COMMON | own
    assert [name for name, _ in words] == [*speakers, ""] and words[-1][1] == [data_part(["haggle", "done"])]


@pytest.mark.parametrize(("operation_id", "about"), [(None, {}), ("op", {"operation_id": "op"})])
def test_a_failure_names_its_post_its_operation_and_its_cause(operation_id, about):
    receipt = Receipt(POST.id, TRIO, None, b"", operation_id)
    delivery = of_failure(receipt, HISTORY.members.names, "stale", "why", POST.post.sent_at, {"missed": []})
    content = [text_part(f"Your pending post {POST.id} failed: why.")]
    own = {"kind": "failure", "sender": None, "content": content, "reason": "stale", "missed": []}
    assert delivery == (COMMON | own | about, [])
