"""When a member makes the posts that the norms call for, and when it signs another's."""

from itertools import count

import pytest

from sharness_protocol.communication.content import data_part
from sharness_protocol.communication.records import OpenPost, Post
from sharness_protocol.core import limits
from sharness_protocol.endpoint.conversation.duties import Duties
from sharness_protocol.endpoint.conversation.outbox import Outbox, Room
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Secret
from sharness_protocol.firewall.gates import Contracts
from sharness_protocol.firewall.pace import Pace
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Question, commitment
from sharness_protocol.norms.contracts import to_json
from workbench import START, THREE, Workbench

NONCE, ONE = "0" * 64, [data_part(1)]
FIRST_IN_TURN = 0.1 * limits.DUTY_STAGGER


class Dutiful(Workbench):
    def __init__(self, others=THREE):
        super().__init__(others)
        self._salts = count()
        self.outbox = Outbox(self.scope, self.seat, Room(), lambda output: None, 1, {})
        self.duties = Duties(self.scope, self.seat, self.outbox, Pace(self.io), {})

    def draft(self, author, control=None, content=()):
        salt = next(self._salts).to_bytes(22)
        return OpenPost.of(
            Post(author, salt, list(content), self.io.now_ms, None, control and to_json(control))
        )

    def certify(self, *draft):
        self.duties.apply(post := self.draft(*draft))
        return post.id

    def ask(self, kind="all_gather", seconds=60, **fields):
        request = c.Request(Question(kind, seconds, **fields), self.io.now_ms + 1000 * seconds)
        return self.certify("bob", request, ONE)

    def seal(self):
        """A sealed operation in which all have answered, and nobody has revealed."""
        id = self.ask(sealed=True)
        for name in "alice", "carol", "dave":
            self.certify(name, c.Commit(id, commitment(id, name, NONCE, ONE)))
        return id

    def posts(self, after=0):
        """The kinds of the controls that it posts. They all fail."""
        self.wait(after)
        posted = self.duties.advance(Contracts())
        posts = list(self.outbox)
        assert posted == bool(posts) and not self.duties.advance(Contracts())
        self.outbox.fail_all("revoked")
        for post in posts:
            self.duties.failed(post)
        return [post.post.control_kind for post in posts]

    def due_in(self):
        assert self.posts() == []
        return self.timers["norms"]


@pytest.fixture
def alice():
    return Dutiful()


@pytest.mark.parametrize(("early", "on_time"), [(0.25, True), (limits.CLOCK_TOLERANCE, False)])
def test_an_alarm_that_rings_a_hair_early_counts_as_on_time(monkeypatch, early, on_time):
    monkeypatch.setattr(limits, "DUTY_STAGGER", 0)
    alice = Dutiful()
    alice.ask()
    alice.due_in()
    due = alice.duties.wakes_at
    alice.wait(due - START)
    alice.io.begin(due - early)
    assert alice.duties.now == (due if on_time else due - early) and alice.posts() == ["close"] * on_time


def test_a_duty_that_fails_is_tried_ever_more_slowly_until_something_happens(alice):
    id, delays = alice.ask(), []
    assert alice.due_in() == pytest.approx(
        alice.duties.ledger.operations[id].closes_at - START + FIRST_IN_TURN
    )
    alice.duties.failed(alice.draft("alice", c.Request(Question("gather", 1), 1), ONE))
    for turn in range(9):
        if turn == 6:
            alice.certify("carol", None, ONE)
            alice.certify("carol", c.Answer("0" * 40), ONE)
        if turn == 7:
            alice.ask(seconds=600)
        assert alice.posts(alice.timers["norms"] + 0.01) == ["close"]
        delays.append(alice.due_in())
    assert delays == [1, 2, 4, 8, 16, limits.DUTY_RETRY_MAX, limits.DUTY_RETRY_MAX, 1, 2]
    alice.duties.pause()
    assert not (alice.duties.busy or alice.timers)


def test_a_gather_is_forgotten_when_it_closes():
    alice = Dutiful(("bob",))
    id = alice.ask("gather")
    left = alice.duties.ledger.operations[id].closes_at - START
    assert alice.due_in() == left and list(alice.stored(t.OPERATIONS, alice.id)) == [id.encode()]
    assert alice.posts(left) == [] and not (alice.stored(t.OPERATIONS, alice.id) or alice.duties.busy)


def test_only_an_answer_that_will_count_has_an_outcome():
    alice = Dutiful(("bob",))
    id = alice.ask("gather")
    drafts = [alice.draft(name, c.Answer(id), ONE) for name in ("alice", "bob")]
    assert [alice.duties.answer_in(one) for one in drafts] == [(id, {"status": "answered", "value": 1}), None]
    assert (
        alice.duties.answer_in(alice.draft("alice", c.Answer(id, decline=True), ONE))[1]["status"]
        == "declined"
    )


def test_its_secret_is_revealed_once_all_have_answered_and_dropped_with_the_operation(alice):
    id = alice.seal()
    alice.duties.keep_secret(id, Secret(NONCE, ONE))
    assert alice.posts() == ["reveal"]
    alice.certify("alice", c.Reveal(id, NONCE), ONE)
    assert alice.posts(2) == [] and alice.stored(t.SECRETS, alice.id)
    for name in "carol", "dave":
        alice.certify(name, c.Reveal(id, NONCE), ONE)
    assert alice.posts() == [] and not (alice.timers or alice.storage.rows)
    assert alice.notes["operation_concluded"] == 1


@pytest.fixture
def overdue(alice):
    """The time for reveals is over, and `close` is bob's post that ends it."""
    alice.operation = alice.seal()
    alice.close = alice.draft("bob", c.Close(alice.operation, "reveals"))
    alice.wait(1000)
    assert alice.duties.unfit(alice.close) == ""
    return alice


def test_after_an_outage_it_neither_ends_the_reveals_nor_lets_another_for_a_while(overdue):
    overdue.duties.was_cut_off()
    assert overdue.due_in() == limits.OUTAGE_GRACE + FIRST_IN_TURN
    assert overdue.duties.unfit(overdue.close, timeless=True) == ""
    for seconds, reason in (limits.OUTAGE_GRACE - 0.5, "early"), (0.5, ""):
        overdue.wait(seconds)
        assert overdue.duties.unfit(overdue.close) == reason


def test_each_true_reveal_that_is_shown_gets_its_time_once(overdue):
    def holds_it_up(author, nonce=NONCE):
        overdue.duties.saw_proposed(overdue.draft(author, c.Reveal(overdue.operation, nonce), ONE))
        overdue.duties.was_cut_off()
        overdue.wait(limits.REVEAL_SECONDS - 0.5)
        reason = overdue.duties.unfit(overdue.close)
        overdue.wait(0.5)
        assert overdue.duties.unfit(overdue.close) == ""
        return reason == "early"

    assert [holds_it_up("carol", "1" * 64), holds_it_up("carol"), holds_it_up("dave")] == [False, True, True]
    overdue.certify("bob", c.Close(overdue.ask(), "answers"))
    overdue.duties.pause()
    assert not holds_it_up("carol")


def test_it_lets_no_other_member_end_the_time_while_its_agents_post_is_on_its_way(overdue):
    own = overdue.draft("alice", c.Close(overdue.operation, "reveals"))
    for post, reason in (own, ""), (overdue.draft("alice", None, ONE), "early"):
        overdue.outbox.add(post, None)
        assert [overdue.duties.unfit(one) for one in (overdue.close, own)] == [reason, ""]


def test_a_duty_that_keeps_failing_does_not_delay_a_reveal(alice):
    alice.ask()
    for _ in range(6):
        assert alice.posts(alice.due_in() + 0.01) == ["close"]
    alice.duties.keep_secret(alice.seal(), Secret(NONCE, ONE))
    assert alice.posts() == ["reveal"]
