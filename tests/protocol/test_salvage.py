"""Which rows a repair keeps, and what others read in a store."""

from types import SimpleNamespace

import pytest

from parts import BOB, Parts, lines, rotated, row
from sharness_protocol.communication.records import CertifiedRecord, Contradiction, Kind, SignedRecord, Stance
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import rows as r
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.endpoint.store.salvage import salvage
from sharness_protocol.endpoint.store.scope import Scope
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import card_of
from signed_history import History

HISTORY = History("a", "b").add("a", "0").add("a", "1").add("a", "2")
ONE, TWO, NONE = b"1" * 32, b"2" * 32, t.NO_CONVERSATION
CHARTER, POST = r.Charter(HISTORY.cards, b"key"), "ab" * 20
REPAIRED = row(t.LOST, "repaired")


def reader(*rows):
    storage = StableStorage()
    for some in rows:
        storage.perform(n.Write(0, some))

    def scan(start, end, limit=None, max_bytes=None):
        return storage.perform(n.Scan(0, start, end, limit, max_bytes))

    return SimpleNamespace(get=storage.rows.get, scan=scan)


@pytest.fixture(autouse=True)
def _a_row_at_a_time(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 0)


def records(id):
    rows = {}
    for height, one in enumerate(HISTORY.excerpts):
        certified = CertifiedRecord(SignedRecord(one.record, one.signature, ()), one.action, one.durability)
        rows |= row(t.RECORDS, certified, height.to_bytes(8), id)
    return rows


def lasting(id):
    """What a repair keeps of a conversation that has a charter."""
    kept = t.OFFERED, t.SECRETS, t.UNSCREENED
    posts = row(t.OUTBOX, r.StoredPost(b"", None), b"0", id) | row(t.CHARTER, CHARTER, b"", id)
    posts |= row(t.FORGOTTEN, r.Forgotten(), b"", id)
    return records(id) | posts | {table.key(b"", id): b"kept" for table in kept}


def head(id, records=2):
    return row(t.HEAD, r.Summary(id, (), records, b"", 0, 0), b"", id)


def whole(id):
    return lasting(id) | head(id) | {t.BALLOT.key(b"", id): b"built again"}


def rebuilding(id, delivered, stored=3):
    return row(t.REPLAY, r.Replaying(stored, delivered), b"", id) | row(t.BUSY, b"", id)


def without(rows, *keys):
    return {key: value for key, value in rows.items() if key not in keys}


def repaired(rows, *damaged):
    kept = list(salvage(reader(without(rows, *damaged)), damaged))
    assert len(kept) == len(dict(kept))
    return dict(kept)


@pytest.mark.parametrize(
    ("damaged", "hit", "delivered"),
    [
        (t.CARDS.key("bob"), [], None),
        (t.BALLOT.key(b"", ONE), [ONE], 2),
        (t.RECORDS.key(bytes([9] * 8), TWO), [TWO], 2),
        (t.MARKS.key(t.mark_name(ONE, POST)), [ONE], 2),
        *((table.key("x"), [ONE, TWO], 2) for table in (t.SUMMARIES, t.CREDENTIALS, t.BUSY)),
        *((table.key("x"), [ONE, TWO], 2) for table in (t.RECEIPTS, t.FOUND_SENDS, t.USES)),
        *((key, [ONE, TWO], 0) for key in (t.INBOX.key("x"), t.HELD.key("x"), t.UNSCREENED.key("x", NONE))),
    ],
    ids=range(13),
)
def test_a_lost_row_has_those_conversations_rebuilt_that_it_came_from(damaged, hit, delivered):
    others = {t.UNSCREENED.key("y", NONE): b"result", t.BOOKMARK.key(): b"mark"} | lines(rotated(*BOB[:2]))
    expected = others | REPAIRED
    for id in ONE, TWO:
        expected |= lasting(id) | rebuilding(id, delivered) if id in hit else whole(id) | row(t.BUSY, b"", id)
    busy = row(t.BUSY, b"", ONE) | row(t.BUSY, b"", TWO)
    assert repaired(whole(ONE) | whole(TWO) | others | busy | row(t.LOST, "twin"), damaged) == expected


def test_one_lost_change_of_key_has_the_whole_bulletin_read_again():
    rows = lines(rotated(*BOB[:2])) | row(t.BOOKMARK, r.Bookmark(2))
    assert repaired(rows, t.SUCCESSIONS.key("carol/1")) == REPAIRED
    unnamed = dict(salvage(reader(rows, whole(ONE)), None))
    assert unnamed == lasting(ONE) | rebuilding(ONE, 0) | REPAIRED


@pytest.mark.parametrize(
    ("heard", "earlier", "delivered"),
    [(None, None, 3), (None, 0, 0), (None, 1, 1), (0, None, 0), (1, 2, 2), (2, 1, 2)],
)
def test_a_second_repair_remembers_what_the_agent_has_had(heard, earlier, delivered):
    rows = lasting(ONE) | ({} if heard is None else head(ONE, heard))
    rows |= {} if earlier is None else rebuilding(ONE, earlier)
    assert repaired(rows, t.BALLOT.key(b"", ONE)) == lasting(ONE) | rebuilding(ONE, delivered) | REPAIRED


@pytest.mark.parametrize(("gap", "forgotten", "kept"), [(0, None, 0), (1, 0, 1), (2, None, 2), (0, 1, 3)])
def test_posts_from_a_lost_record_on_are_no_longer_marked_as_certified(gap, forgotten, kept):
    marks = [row(t.MARKS, r.Mark(at), t.mark_name(ONE, f"{at:040}")) for at in range(4)]
    rows = records(ONE) | row(t.CHARTER, CHARTER, b"", ONE) | marks[0] | marks[1] | marks[2] | marks[3]
    rows |= {} if forgotten is None else row(t.FORGOTTEN, r.Forgotten(forgotten), b"", ONE)
    left = repaired(rows, t.RECORDS.key(gap.to_bytes(8), ONE), t.CARDS.key("bob"))
    assert [mark.height for mark in t.MARKS.all(left).values()] == list(range(kept))


def test_a_lost_charter_is_made_again_from_the_first_record():
    summary = row(t.SUMMARIES, r.Summary(ONE, (), 3, b"", 0, 0), "agent:b")
    keyless = row(t.CHARTER, r.Charter(HISTORY.cards, None), b"", ONE)
    expected = records(ONE) | summary | keyless | rebuilding(ONE, 3) | REPAIRED
    assert repaired(records(ONE) | summary, t.CHARTER.key(b"", ONE)) == expected


def test_a_conversation_without_records_is_kept_only_if_it_has_its_charter():
    receipt = r.Receipt(POST, "agent:b", "key", b"")
    post = row(t.OUTBOX, r.StoredPost(b"", receipt), b"0", ONE) | row(t.RECEIPTS, receipt, "key")
    charter = row(t.CHARTER, CHARTER, b"", ONE)
    assert repaired(post | row(t.BUSY, b"", ONE), *charter) == REPAIRED
    assert repaired(post | charter, *head(ONE)) == post | charter | rebuilding(ONE, 0, 0) | REPAIRED


@pytest.mark.parametrize(
    ("failure", "mark", "kept"),
    [(None, None, False), (None, r.Mark(1), True), (None, r.Mark(1, ONE), False), (("no", ""), None, True)],
)
def test_no_receipt_is_kept_that_would_pass_for_a_certified_post_without_being_one(failure, mark, kept):
    receipt = row(t.RECEIPTS, r.Receipt(POST, "agent:b", "key", b"", None, failure), "key")
    marks = row(t.MARKS, mark, t.mark_name(ONE, POST)) if mark else {}
    assert repaired(receipt | marks) == (receipt if kept else {}) | marks | REPAIRED


@pytest.mark.parametrize("key", ["key", None])
def test_a_send_that_waits_for_the_owner_gets_its_key_back(key):
    receipt = r.Receipt(POST, "agent:b", key, b"")
    waits = row(t.UNAPPROVED, r.Unapproved(api.SendPost("agent:b", "hi"), b"", receipt, "", 0, 0), POST)
    assert repaired(waits, t.RECEIPTS.key("key")) == waits | REPAIRED | (
        row(t.RECEIPTS, receipt, key) if key else {}
    )


def test_the_agent_is_kept_from_what_is_held_unscreened_or_dropped():
    actions = [("dropped", "dropped"), ("dropped", None), ("released", "released")]
    rows = [
        row(t.DECISIONS, api.Decision("", "", action, "", None, "", post), str(number))
        for number, (action, post) in enumerate(actions)
    ]
    rows += row(t.HELD, api.Held("1", "", {"post_id": "held"}), "1"), row(t.BUSY, b"", ONE)
    rows += (
        row(t.UNSCREENED, r.Unscreened("2", {"post_id": "unread"}, []), "2", ONE),
        row(t.DROPPED, b"", POST),
    )
    model = ReadModel(reader(*rows))
    assert model.kept_from_agent() == {"held", "unread", "dropped"}
    assert model.dropped(POST) and not model.dropped("held")


def test_a_reader_gets_just_the_records_the_marks_and_the_line_that_it_asks_for():
    marks = row(t.MARKS, r.Mark(2), t.mark_name(ONE, POST)) | row(
        t.MARKS, r.Mark(2, ONE), t.mark_name(TWO, POST)
    )
    line = rotated(*BOB[:2]), rotated(*BOB[1:3], 2)
    changes = lines(*line, rotated(card_of("bobby"), card_of("bobby", 1)))
    model = ReadModel(reader(records(ONE), marks, changes, row(t.FORGOTTEN, r.Forgotten(2, 1), b"", ONE)))
    assert [one.signed.record.height for one in model.records(ONE, 0, 1)] == [0, 1]
    assert (model.record(ONE, 2).signed.record.height, model.record(ONE, 3)) == (2, None)
    assert [model.height_of(id, POST) for id in (ONE, TWO, NONE)] == [2, None, None]
    assert (model.forgotten(ONE), model.forgotten(TWO), model.successions("bob")) == (1, 0, list(line))


def test_evidence_is_given_only_with_its_conversations_cards():
    found = Contradiction(
        1, *[HISTORY.statement("a", Stance(Kind.ACTION, 0, id), 1) for id in (ONE, TWO)], None
    )
    model = ReadModel(reader(*(row(t.EVIDENCE, found, "a", id) for id in (ONE, TWO)), lasting(TWO)))
    assert list(model.contradictions()) == list(model.contradictions(TWO)) == [(HISTORY.cards, found)]
    assert list(model.contradictions(ONE)) == []


def test_a_marks_key_has_half_of_its_conversations_id():
    assert t.MARKS.key(t.mark_name(ONE, POST)) == b"post/" + b"1" * 16 + b"\xab" * 20


def test_a_conversation_is_woken_by_its_own_timers_and_takes_them_with_it():
    parts = Parts()
    one, two = (Scope(parts.io, id, parts.reply) for id in (ONE, TWO))
    for scope in one, two:
        scope.set_timer("timer", 1, parts.reply)
        scope.set_alarm("alarm", parts.io.now + 2, parts.reply)
    one.close()
    assert parts.run().timers == {"timer/" + "32" * 8: 1, "alarm/" + "32" * 8: 2}
    for timer in list(parts.timers):
        parts.fire(timer)
    assert parts.results() == [TWO, None] * 2 and not two.wrote
