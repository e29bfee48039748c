"""What is found in a conversation's stored posts, and how they are read again after a repair."""

import pytest

from sharness_protocol.communication.content import text_part
from sharness_protocol.communication.messages import Page
from sharness_protocol.communication.records import (
    NO_HASH,
    Certificate,
    CertifiedRecord,
    Kind,
    OpenPost,
    Place,
    Post,
    Record,
    SignedRecord,
)
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed, ordinal
from sharness_protocol.endpoint.conversation.lookback import Lookback
from sharness_protocol.endpoint.conversation.rebuilding import Rebuilding
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Mark, Replaying
from sharness_protocol.firewall.pace import Pace
from workbench import Workbench

AUTHORS = {"a": "alice", "b": "bob", "c": "carol"}


def post(word):
    """`b1` is a post of bob's, `b1#` one in a thread, and `b1.` one without content."""
    content = [] if "." in word else [text_part(word)]
    place = Place("thread") if "#" in word else None
    return OpenPost.of(Post(AUTHORS[word[0]], word.encode().ljust(22), content, 1, place=place))


class Stored(Workbench):
    """Each record is its posts' words. One that ends in `~` is forgotten."""

    def __init__(self, *records):
        super().__init__()
        self.pace, self.words, self.records = Pace(self.io), {}, len(records)
        self.lookback = Lookback(self.scope, self.pace, lambda: self.records)
        for height, words in enumerate(records):
            posts = {word: post(word) for word in words.rstrip("~").split()}
            hashes, raw = zip(*((one.hash, one.raw) for one in posts.values()), strict=True)
            record = Record(self.id, height, NO_HASH, AUTHORS[words[0]], hashes)
            signed = SignedRecord(record, bytes(64), () if "~" in words else raw)
            unchecked = Certificate(Kind.ACTION, 0, ())
            self.scope.put(t.RECORDS, CertifiedRecord(signed, unchecked, unchecked), ordinal(height))
            for word, one in posts.items():
                self.words[one.id] = word
                t.MARKS.put(self.io, Mark(height), t.mark_name(self.id, one.id))
        self.run()
        self.keys = [t.RECORDS.key(ordinal(height), self.id) for height in range(len(records))]
        self.rows = [self.storage.rows[key] for key in self.keys]

    def find(self, word):
        found = []
        self.lookback.find(post(word).id, lambda height, one: found.append((height, one and one.raw)))
        self.run()
        return found

    def missed(self, word, thread=None):
        """The list that holds the answer for alice, once there is one."""
        answers = []

        def told(ids):
            answers.append(None if ids is None else " ".join(map(self.words.get, ids)))

        self.lookback.missed(post(word).id, "alice", thread, told)
        self.run()
        return answers


@pytest.fixture(params=[1, limits.CATCH_UP_BYTES], ids=["record by record", "in one page"])
def _pages(request, monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", request.param)


def test_a_post_is_found_at_its_height_even_if_its_content_is_gone():
    stored = Stored("a1", "b1 b2", "b3~", "b4")
    stored.io.delete(stored.keys[3])
    t.MARKS.put(stored.io, Mark(1, post("b5").hash), t.mark_name(stored.id, post("b5").id))
    assert stored.find("b2") == [(1, post("b2").raw)]
    assert stored.find("b3") + stored.find("b4") == [(2, None), (3, None)]
    assert stored.find("b5") == stored.find("b6") == [(None, None)]


@pytest.mark.usefixtures("_pages")
@pytest.mark.parametrize(
    ("records", "since", "thread", "missed"),
    [
        (["b1", "b2"], "b2", None, ""),
        (["b1"], "b9", None, None),
        (["b1 b2 b3 b4", "a1", "c1 c2"], "b2", None, "b3 b4 c1 c2"),
        (["a1 a2", "b1. b2# b3"], "a1", None, "b3"),
        (["a1 a2", "b1. b2# b3"], "a1", "thread", "b2#"),
        (["a1~", "a2~", "b1"], "a1", None, "b1"),
        (["b1~", "b2"], "b1", None, None),
        (["a1", "b1~", "b2"], "a1", None, None),
        (["a1", "b1", "b2~", "b3"], "a1", None, "b1"),
    ],
)
def test_what_was_missed_is_what_others_said_in_the_thread_if_that_can_be_told(
    records, since, thread, missed
):
    assert Stored(*records).missed(since, thread) == [missed]


def test_a_record_that_the_store_has_lost_may_have_been_anything():
    stored = Stored("a1", "a2")
    stored.io.delete(stored.keys[1])
    assert stored.missed("a1") == [None]


@pytest.mark.parametrize("records", [["b1 b2 b3"], ["b1", "b2", "b3"]])
def test_it_reads_no_further_than_it_must_to_name_the_first_few(monkeypatch, records):
    monkeypatch.setattr(limits, "MISSED_POSTS", 2)
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 1)
    stored = Stored("a1", *records)
    stored.storage.rows[stored.keys[-1]] += b"unread" * (len(records) > 1)
    assert stored.missed("a1") == ["b1 b2"]


@pytest.mark.parametrize(("second", "over", "missed"), [("a2", 0, "b3"), ("a2", 1, None), ("b2", 1, "b2")])
def test_it_gives_up_beyond_so_many_bytes(monkeypatch, second, over, missed):
    stored = Stored("a1", second, "b3")
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 1)
    monkeypatch.setattr(limits, "LOOKBACK_BYTES", len(b"".join(stored.rows[:2])) - over)
    assert stored.missed("a1") == [missed]


@pytest.mark.parametrize("over", [0, 1])
def test_it_rests_between_pages_once_it_has_read_enough(monkeypatch, over):
    stored = Stored("a1", "b1")
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 1)
    steps = len(stored.rows[0]) * limits.STEPS_PER_TEXT_BYTE
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", steps - over)
    answers = stored.missed("a1")
    assert answers == ([] if over else ["b1"])
    stored.wait(0)
    stored.pace.give_turn()
    stored.run()
    assert answers == ["b1"]


class Repaired(Stored):
    """It takes a page with one rest, and then raises `fault`, if there is one."""

    def __init__(self, replaying, fault=None):
        super().__init__("a1", "a2", "a3")
        self.pages, self._fault = [], fault
        self.seat.use_key(b"key")
        self.scope.put(t.REPLAY, replaying)
        self.run()
        self.rebuilding = Rebuilding(self.scope, self.seat, self._take, self.storage.rows)

    def _take(self, page):
        self.pages.append(page)
        yield
        if self._fault:
            raise self._fault

    def advance(self, records):
        self.rebuilding.advance(records)
        self.run()
        return self.rebuilding.busy


@pytest.mark.parametrize("fault", [None, Malformed("damaged")])
def test_stored_records_are_taken_a_page_at_a_time_and_a_bad_page_only_once(monkeypatch, fault):
    monkeypatch.setattr(limits, "CATCH_UP_RECORDS", 2)
    repaired = Repaired(Replaying(3, 0), fault)
    assert not repaired.rebuilding.busy
    assert [repaired.advance(0) for _ in range(4)] == [True, True, False, False] and repaired.wakings == 2
    assert [repaired.advance(2) for _ in range(3)] == [True, True, False]
    rows = tuple(repaired.rows)
    assert repaired.pages == [Page(0, rows[:2], 0, b"key"), Page(2, rows[2:], 0, b"key")]


def test_a_page_is_of_bounded_size_and_is_waited_for_even_if_a_peer_is_faster(monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_BYTES", 1)
    repaired = Repaired(Replaying(3, 0))
    for records in 0, 1, 3:
        repaired.rebuilding.advance(records)
    assert repaired.row(t.REPLAY) and repaired.advance(3)
    assert [page.records for page in repaired.pages] == [(repaired.rows[0],)]


@pytest.mark.parametrize(("stored", "delivered"), [(3, 1), (1, 3)])
def test_rebuilding_ends_when_all_that_was_stored_or_delivered_is_back(stored, delivered):
    repaired = Repaired(Replaying(stored, delivered))

    def heights():
        rebuilding = repaired.rebuilding
        return [sum(map(ask, range(5))) for ask in (rebuilding.covers, rebuilding.was_delivered)]

    while repaired.advance(2):
        pass
    assert heights() == [stored, delivered] and repaired.row(t.REPLAY)
    assert not repaired.advance(3) and heights() == [0, 0] and not repaired.row(t.REPLAY)
