"""The records of sends that have no answer yet, part by part: approvals, receipts and gathers."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from lone_parts import START, LoneParts, told
from sharness_protocol.communication.content import text_part, timestamp
from sharness_protocol.communication.records import OpenPost, Place, Post, make_salt
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.conversation.outputs import (
    AnswerStaged,
    Committed,
    OwnPostFound,
    PostCertified,
    PostFailed,
)
from sharness_protocol.endpoint.sending.drafts import make_draft
from sharness_protocol.endpoint.sending.receipts import KEY_CONFLICT
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.rows import Receipt
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Operation, Question
from sharness_protocol.norms.contracts import to_json
from sharness_protocol.norms.ledger import Concluded

NOW_MS, BOB = int(1000 * START), "agent:bob"
NOT_KNOWN = "no approval of it is known since the store went back in time"
GATHER = Question("gather", 60)


@pytest.fixture
def parts():
    return LoneParts()


def put_to_owner(parts, id="a", **params):
    asked = api.SendPost(BOB, "order", key=id, **params)
    parts.approvals.add(asked, b"salt", Receipt(id, BOB, id, b""), "rule")


def refusal(call, *arguments):
    with pytest.raises(Failure) as caught:
        call(*arguments)
    return told(caught.value)[:2]


def failures(parts):
    return {key: receipt.failure for key, receipt in parts.rows(tables.RECEIPTS).items() if receipt.failure}


def listed(parts, after=""):
    return "".join(one.id for one in parts.approvals.page(after))


@pytest.mark.parametrize(
    ("expires_in", "life"),
    [(None, limits.APPROVAL_SECONDS), (90, 90), (limits.EXPIRES_IN, limits.APPROVAL_SECONDS)],
)
def test_the_owner_sees_what_a_waiting_post_means_until_it_expires(parts, expires_in, life):
    put_to_owner(parts, expires_in=expires_in, thread="bolts", answers="op", decline=True)
    assert parts.announced() == {"approvals", "decisions"}
    parts.restart()
    times = timestamp(NOW_MS), timestamp(NOW_MS + 1000 * life)
    params = {"answers": "op", "decline": True, "thread": "bolts"}
    assert parts.approvals.page("") == [api.Approval("a", BOB, [text_part("order")], "rule", *times, params)]
    assert parts.due() == [life]
    parts.wait(life)
    assert failures(parts) == {"a": ("expired", "your owner did not approve it in time")}
    assert parts.decisions() == [("disclose", end, "rule", None, BOB, "a") for end in ("asked", "dropped")]
    assert (listed(parts), parts.rows(tables.UNAPPROVED), parts.due()) == ("", {}, [])


def test_waiting_posts_are_listed_in_pages_and_take_bounded_room(parts, monkeypatch):
    for id in "cab":
        put_to_owner(parts, id)
    parts.run()
    size = len(parts.storage.rows[tables.UNAPPROVED.key("a")])
    assert [listed(parts, after) for after in ("", " A ", "c")] == ["abc", "bc", ""]
    for most, page in (1, "a"), (size, "a"), (size + 1, "ab"), (2 * size + 1, "abc"):
        monkeypatch.setattr(limits, "INBOX_PAGE_BYTES", most)
        assert listed(parts) == page
    monkeypatch.setattr(limits, "APPROVALS_BYTES", 3 * size)
    full = "overloaded", "3 posts already wait for your owner's approval"
    assert refusal(put_to_owner, parts, "d") == full
    monkeypatch.setattr(limits, "APPROVALS_BYTES", 3 * size + 1)
    put_to_owner(parts, "d")
    assert sorted(parts.rows(tables.RECEIPTS)) == list("abcd")


@pytest.mark.parametrize(("expires_in", "waited", "left"), [(None, 30, None), (90, 30, 60), (90, 91, 0)])
def test_the_time_that_a_post_waits_for_the_owner_counts_towards_its_expiry(parts, expires_in, waited, left):
    put_to_owner(parts, expires_in=expires_in)
    parts.io.begin(START + waited)
    assert parts.approvals.approve(" A ").asked.expires_in == left


@pytest.mark.parametrize("approve", [True, False])
def test_a_decision_is_logged_as_the_owners_and_leaves_nothing_waiting(parts, approve):
    put_to_owner(parts)
    parts.announced()
    if approve:
        parts.approvals.sent(parts.approvals.approve("a"))
    else:
        parts.approvals.reject("a", {BOB: [BOB]})
    assert failures(parts) == ({} if approve else {"a": ("blocked", "your owner rejected it")})
    assert parts.decisions()[1:] == [("owner", "approved" if approve else "rejected", "rule", None, BOB, "a")]
    assert (parts.rows(tables.UNAPPROVED), parts.due(), "approvals" in parts.announced()) == ({}, [], True)
    why = "waits for approval: it is decided or has expired, which the log shows, or the id is mistyped"
    for typed in "a", "z" * 99:
        assert refusal(parts.approvals.approve, typed) == ("unknown_post", f"no post '{typed[:60]}' {why}")


@pytest.mark.parametrize("why", ["overloaded", "unavailable"])
def test_an_approved_post_that_cannot_be_sent_just_now_waits_for_the_owner_again(parts, why):
    put_to_owner(parts, expires_in=90)
    parts.wait(30)
    parts.approvals.failed(parts.approvals.approve("a"), Failure(why, "later"))
    assert (listed(parts), parts.due(), failures(parts)) == ("a", [60], {})
    row = parts.approvals.approve("a")
    assert row.asked.expires_in == 60
    parts.wait(100)
    parts.approvals.found_sent("a")
    assert (listed(parts), parts.due(), failures(parts)) == ("a", [], {})  # it is on its way to the outbox
    parts.approvals.failed(row, Failure(why, "later"))
    parts.wait(0)
    assert failures(parts) == {"a": ("expired", "your owner did not approve it in time")}


def test_only_a_post_from_before_a_loss_may_have_been_sent_unknown_to_the_store(parts):
    put_to_owner(parts, "a")
    put_to_owner(parts, "b", expires_in=90)
    parts.losses.declare("restored")
    parts.wait(1)
    put_to_owner(parts, "c")
    assert refusal(parts.approvals.reject, "a", {BOB: [BOB]})[0] == "pending"
    parts.approvals.reject("c", {BOB: [BOB]})
    parts.approvals.reject("a", {"agent:carol": ["agent:carol"]})
    parts.wait(limits.RECOVERY_SECONDS - 2)
    assert (listed(parts), parts.due()) == ("b", [1])
    parts.wait(1)
    assert failures(parts) == {
        "a": ("blocked", f"your owner rejected it, and {NOT_KNOWN}"),
        "b": ("expired", NOT_KNOWN),
        "c": ("blocked", "your owner rejected it"),
    }


@pytest.mark.parametrize(("early", "left"), [(limits.CLOCK_TOLERANCE, ""), (limits.CLOCK_TOLERANCE + 1, "a")])
def test_the_wait_for_the_history_ends_though_the_clock_is_a_little_behind(parts, early, left):
    put_to_owner(parts)
    parts.losses.declare("restored")
    parts.run()
    parts.now += limits.RECOVERY_SECONDS - early
    parts.restart()
    parts.wait(0)
    assert listed(parts) == left


def own_post(tag=bytes(16), text="order", control=None, place=None):
    salt = make_salt(NOW_MS, tag)
    return OpenPost.of(
        Post("alice", salt, [text_part(text)], NOW_MS, None, control and to_json(control), place)
    )


def receipt_for(key="k", operation_id=None):
    fingerprint = make_draft(api.SendPost(BOB, "order"), "alice", START).fingerprint() if key else b""
    return Receipt("new", BOB, key, fingerprint, operation_id)


def looked_up(parts, key):
    reservation = parts.receipts.reserve(key)
    parts.receipts.look_up(lambda: None)
    parts.run()
    parts.receipts.release(key)
    return reservation.receipt


def waiting(parts, receipt, seconds=30, names=(BOB,)):
    caller, answers = parts.caller()
    progress = SimpleNamespace(waiting_for=lambda: list(names))
    parts.receipts.wait(caller, parts.now + seconds, receipt, progress, first=True)
    return answers


def test_a_post_that_comes_back_while_its_key_is_being_read_stands_for_that_key(parts):
    for key in "k", "next":
        reservation, other = parts.receipts.reserve(key), parts.receipts.reserve("other")
        parts.receipts.look_up(lambda: None)
        parts.receipts.found(post := own_post(parts.receipts.tag(key)), BOB)
        assert reservation.known
        parts.run()
        assert (reservation.receipt, other.receipt) == (
            replace(receipt_for(), post_id=post.id, key=None),
            None,
        )
        parts.receipts.release(key)


def test_a_post_that_comes_back_does_not_displace_the_receipt_of_a_send_in_progress(parts):
    reservation = parts.receipts.reserve("k")
    parts.receipts.store(receipt_for())
    assert reservation.known
    parts.receipts.found(own_post(parts.receipts.tag("k")), BOB)
    assert reservation.receipt == receipt_for()


@pytest.mark.parametrize(("failure", "history_wins"), [(None, False), (("expired", "too late"), True)])
def test_after_a_loss_the_history_overrules_only_a_stored_failure(parts, failure, history_wins):
    parts.losses.declare("restored")
    parts.receipts.store(stored := replace(receipt_for(), failure=failure))
    assert looked_up(parts, "k") == stored
    parts.receipts.found(post := own_post(parts.receipts.tag("k"), control=c.Request(GATHER, 1)), BOB)
    assert looked_up(parts, "k") == (Receipt(post.id, BOB, None, b"", post.id) if history_wins else stored)


@pytest.mark.parametrize(
    ("receipt", "earlier", "conflict"),
    [
        (receipt_for(), own_post(), False),
        (receipt_for(), own_post(text="another"), True),
        (receipt_for(key=None), own_post(), False),
        (receipt_for(), own_post(text="another", place=Place("bolts")), False),
        (receipt_for(operation_id="new"), own_post(control=c.Request(GATHER, 1)), False),
    ],
    ids=["same", "other", "no key", "thread", "request"],
)
def test_a_send_that_was_made_before_a_loss_gets_the_earlier_post_unless_it_differs(
    parts, receipt, earlier, conflict
):
    answers = waiting(parts, receipt)
    parts.receipts.repeated(receipt, earlier, ("alice", "bob"))
    assert (parts.due(), parts.deliveries) == ([], [])
    if conflict:
        assert answers == [("key_conflict", KEY_CONFLICT, {"post_id": "new"})]
    else:
        assert answers == [api.Sent(earlier.id, BOB, earlier.id if receipt.operation_id else None)]
        assert [one.sent() for one in parts.rows(tables.RECEIPTS).values()] == answers * bool(receipt.key)


@pytest.mark.parametrize(
    ("connected", "names", "cause"),
    [
        (True, [BOB, "agent:carol"], "for agent:bob, agent:carol"),
        (True, [], "for its turn"),
        (False, [BOB], "because this endpoint cannot reach the Router"),
    ],
)
def test_a_pending_send_says_what_it_waits_for(parts, connected, names, cause):
    parts.link.connected = connected
    answers = waiting(parts, receipt_for(), 5, names)
    parts.wait(5)
    message = f"the post is stored and still waiting {cause}: do not send it again"
    details = {"post_id": "new", "waiting_for": names, "cause": "members" if connected else "router"}
    assert (answers, parts.due()) == ([("pending", message, details)], [])


def seat(peer):
    members = SimpleNamespace(cards={peer: SimpleNamespace(principal=f"{peer}'s owner")})
    return SimpleNamespace(peers=(peer,), address=f"agent:{peer}", members=members)


REQUEST = own_post(control=c.Request(GATHER, NOW_MS + 60_000), place=Place("bolts"))
YES, NO = ({"status": "answered", "value": value} for value in ("yes", "no"))


def start_gather(parts):
    receipt = Receipt(REQUEST.id, "group:alice,bob,carol", "k", b"", REQUEST.id)
    parts.gathers.start(receipt, ("alice", "bob", "carol"), GATHER, REQUEST)
    return waiting(parts, receipt, 3000)


def answered(parts, peer, outcome):
    operation = Operation(REQUEST.id, "alice", [peer], GATHER, 0, {peer: outcome})
    parts.gathers.follow(seat(peer), Committed(own_post(), [Concluded(operation)], None))


def results(parts):
    return [fields["outcomes"] for fields, _ in parts.deliveries if fields["kind"] == "result"]


def test_a_staged_answer_counts_at_the_deadline_even_after_a_restart_unless_another_was_certified(parts):
    start_gather(parts)
    parts.gathers.follow(seat("bob"), PostCertified(REQUEST, None))
    parts.gathers.follow(seat("bob"), AnswerStaged(own_post(), REQUEST.id, NO))
    answered(parts, "bob", YES)
    parts.run()
    parts.gathers.follow(seat("carol"), AnswerStaged(own_post(), REQUEST.id, NO))
    parts.run()
    parts.restart()
    assert parts.due() == [60]
    parts.wait(60)
    [(fields, subjects)] = parts.deliveries
    assert (fields["outcomes"], fields["thread"]) == ({BOB: YES, "agent:carol": NO}, "bolts")
    assert [(one.sender, one.principal) for one in subjects] == [
        ("bob", "bob's owner"),
        ("carol", "carol's owner"),
    ]
    parts.gathers.follow(seat("carol"), AnswerStaged(own_post(), REQUEST.id, YES))
    answered(parts, "carol", YES)
    assert (parts.rows(tables.GATHERS), parts.notes, len(results(parts))) == (
        {},
        {"operation_concluded": 1},
        1,
    )


def test_a_gather_that_ended_with_no_copy_certified_takes_no_more_answers_but_still_tells_its_caller(parts):
    answers = start_gather(parts)
    parts.wait(60)
    stored = parts.rows(tables.GATHERS)
    parts.gathers.follow(seat("bob"), AnswerStaged(own_post(), REQUEST.id, YES))
    answered(parts, "bob", YES)
    assert parts.rows(tables.GATHERS) == stored and answers == []
    parts.gathers.follow(seat("bob"), PostCertified(REQUEST, None))
    assert parts.rows(tables.GATHERS) == {}
    assert answers == [api.Sent(REQUEST.id, "group:alice,bob,carol", REQUEST.id)]
    assert results(parts) == [{BOB: {"status": "no_answer"}, "agent:carol": {"status": "no_answer"}}]


@pytest.mark.parametrize(
    ("waited", "why", "outcome"),
    [(59, "refused", "refused"), (59, "unsupported", "unsupported"), (60, "refused", "expired")],
)
def test_a_member_whose_copy_failed_is_in_the_result_with_the_reason(parts, waited, why, outcome):
    start_gather(parts)
    parts.gathers.follow(seat("bob"), PostCertified(REQUEST, None))
    parts.gathers.follow(seat("bob"), PostFailed(REQUEST, None, "refused", "a second word on this copy"))
    parts.io.begin(START + waited)
    parts.gathers.follow(seat("carol"), PostFailed(REQUEST, None, why, "no"))
    answered(parts, "bob", YES)
    assert results(parts) == [{BOB: YES, "agent:carol": {"status": "no_answer", "reason": outcome}}]


@pytest.mark.parametrize(
    ("failure", "end"),
    [
        (("stale", "why"), ("refused", "every member refused it")),
        (("unsupported", "why"), ("unsupported", "why")),
        (("expired", "the clock", True), ("expired", "the clock")),
    ],
)
def test_a_gather_whose_every_copy_failed_has_a_failure_and_no_result(parts, failure, end):
    answers = start_gather(parts)
    for peer in "bob", "carol":
        parts.gathers.follow(seat(peer), PostFailed(REQUEST, None, *failure))
    assert (parts.due(), parts.rows(tables.GATHERS), parts.deliveries) == ([], {}, [])
    assert [answer[:2] for answer in answers] == [end]


@pytest.mark.parametrize(("found_after", "lasts"), [(10, 50), (100, limits.OUTAGE_GRACE)])
def test_a_gather_that_is_found_again_waits_for_its_deadline_since_more_members_may_show(
    parts, found_after, lasts
):
    parts.wait(found_after)
    parts.gathers.follow(seat("carol"), OwnPostFound(REQUEST, True))
    answered(parts, "carol", NO)
    parts.gathers.follow(seat("bob"), OwnPostFound(REQUEST, True))
    parts.run()
    parts.restart()
    assert (parts.due(), parts.gathers.unconfirmed(REQUEST.id)) == ([lasts], None)
    parts.wait(lasts)
    [(fields, _)] = parts.deliveries
    assert (fields["address"], fields["thread"]) == ("group:alice,bob,carol", "bolts")
    assert results(parts) == [{BOB: {"status": "no_answer"}, "agent:carol": NO}]


def test_a_gather_that_had_ended_unconfirmed_opens_again_when_a_copy_is_found(parts):
    start_gather(parts)
    parts.wait(60)
    parts.gathers.follow(seat("bob"), OwnPostFound(REQUEST, True))
    answered(parts, "bob", YES)
    parts.wait(limits.OUTAGE_GRACE)
    assert results(parts)[1:] == [{BOB: YES}]


@pytest.mark.parametrize(
    ("control", "is_news"),
    [
        (c.Request(GATHER, 1), False),
        (c.Request(Question("all_gather", 60), 1), True),
        (c.Answer("0" * 40), True),
        ({"kind": "request"}, True),
    ],
)
def test_no_other_post_that_is_found_again_opens_a_gather(parts, control, is_news):
    parts.gathers.follow(seat("bob"), OwnPostFound(own_post(control=control), is_news))
    assert (parts.rows(tables.GATHERS), parts.due()) == ({}, [])
