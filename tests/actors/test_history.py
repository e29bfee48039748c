import re
import sqlite3
from contextlib import closing
from unicodedata import normalize

import pytest
import trio

from sharness.history.archive import Archive
from sharness.runtime.sqlite import SqliteDisk
from sharness_protocol.communication import records as r
from sharness_protocol.communication.content import parse_content
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode, ordinal
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.rows import Mark, Summary


class Store:
    """Writes alice's history as her endpoint does, without the signatures, which readers do not check."""

    def __init__(self, folder):
        self.disk, self.index = SqliteDisk(folder / "store.db"), folder / "search.db"
        self.archive = Archive(self.disk.path, self.index, "alice")
        self._clock = 0

    def close(self):
        self.archive.close()
        self.disk.close()

    async def add(self, peer, *contents):
        """Append one record. None is a post with no content."""
        posts = []
        for content in contents:
            self._clock += 1
            parts = parse_content(content) if content else []
            posts.append(r.OpenPost.of(r.Post(peer, r.make_salt(self._clock, bytes(16)), parts, self._clock)))
        id, key = (
            conversation_id(bytes(32), ["alice", peer]),
            tables.SUMMARIES.prefix + f"agent:{peer}".encode(),
        )
        old = (stored := self.disk.get(key)) and tables.SUMMARIES.decode(stored)
        height, head, count = (old.records, old.head, old.posts) if old else (0, r.NO_HASH, 0)
        record = r.Record(id, height, head, peer, tuple(post.hash for post in posts))
        signed = r.SignedRecord(record, bytes(64), tuple(post.raw for post in posts))
        votes = [r.Certificate(kind, 0, ()) for kind in (r.Kind.ACTION, r.Kind.DURABLE)]
        count += sum(map(bool, contents))
        summary = Summary(id, ("alice", peer), height + 1, record.hash(), count, self._clock)
        rows = {
            tables.RECORDS.key(ordinal(height), id): encode(r.CertifiedRecord(signed, *votes)),
            key: encode(summary),
        }
        marks = (tables.mark_name(id, post.id) for post in posts)
        rows |= {tables.MARKS.key(name): encode(Mark(height)) for name in marks}
        await self.disk.run([Write(1, rows)])

    async def find(self, query, address=""):
        page, complete = await self.archive.search(query, address, "", 100)
        assert complete
        return texts(page)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def texts(page):
    return [post["content"][0].get("text", "data") for post in page.items]


def pages(read):
    found = [read("")]
    while found[-1].cursor:
        found.append(read(found[-1].cursor))
    return found


async def test_posts_page_across_records_and_skip_empty_ones(store):
    await store.add("bob", "1", "2", "3")
    await store.add("bob", None)
    await store.add("bob", "4", None, "5")
    history = store.archive.history
    found = pages(lambda cursor: history.posts("Agent: Bob", cursor, 2))
    assert list(map(texts, found)) == [["1", "2"], ["3", "4"], ["5"]]
    assert texts(history.latest("agent:bob", 3)) == ["3", "4", "5"]
    assert history.posts("agent:carol").items == []
    with pytest.raises(Failure, match="cursor"):
        history.posts("agent:bob", "9" * 40)


async def test_a_page_is_limited_in_bytes(store):
    for _ in range(6):
        await store.add("bob", "x" * limits.CONTENT_BYTES)
    found = pages(lambda cursor: store.archive.history.posts("agent:bob", cursor))
    assert [len(page.items) for page in found] == [4, 2]


async def test_conversations_page_and_filter(store):
    names = [f"peer{n:03}" for n in range(150)]
    for name in names:
        await store.add(name, "hi")
    found = pages(lambda cursor: store.archive.history.conversations("", cursor, 70))
    assert [each["address"] for page in found for each in page.items] == [f"agent:{name}" for name in names]
    assert len(store.archive.history.conversations("agent:PEER14, alice").items) == 10


async def test_search_finds_words_as_people_type_them(store):
    data = [{"type": "data", "value": {"note": "first\nsecond", "price": 42}}]
    await store.add("bob", "Café Straße", "明天开会吧", "ship it🚀", "नमस्ते दुनिया", "a\0nul", None, data)
    for query, expected in [
        ("STRASSE  cafe", "Café Straße"),
        ("cafe\u0301?", "Café Straße"),
        ("cafe - straße", "Café Straße"),
        ("开会", "明天开会吧"),
        ("🚀", "ship it🚀"),
        ("it", "ship it🚀"),
        ("दुनिया", "नमस्ते दुनिया"),
        ("nul", "a\0nul"),
        ("second 42", "data"),
    ]:
        assert await store.find(query) == [expected], query


@pytest.mark.parametrize(
    ("text", "found_by", "missed_by"),
    [
        ("회의는 내일입니다", "회의 내일 회의는", "회식 는내"),
        ("Łódź", "lodz ŁÓDŹ łodz", "lod"),
        ("København, Ærø, Đà Nẵng", "kobenhavn aero da nang", "ero"),
        ("İSTANBUL \u0131l\u0131k", "istanbul ILIK", "stanbul"),
        ("Καλημέρα φίλος", "καλημερα ΦΙΛΟΣ", "kalimera"),
        ("Ёлка", "елка", "elka"),
        ("أَحْمَد ٢٠٢٦", "احمد 2026", "حمد"),
        ("שָׁלוֹם", "שלום", "שלם"),
        ("ខ្ញុំស្រលាញ់ភាសា", "ភាសា", "សាភា"),
        ("Zusammen\u00adarbeit \u200fplan", "zusammenarbeit plan", "arbeit"),
        ("がっこう", "がっこう", "かっこう"),
        ("कमल", "कमल", "कमाल"),
        ("ज़रूर", "जरूर ज़रूर", "जरर"),
        ("Acme™ №5", "acme ACME™ 5", "acmetm"),
        ("O\u02bbzbek don\u02bct", "o'zbek don't don\u2019t o\u02bbzbek", "uzbek"),
        ("کتاب علي", "كتاب علی", "كتب"),
    ],
)
async def test_search_in_other_writing(store, text, found_by, missed_by):
    await store.add("bob", text)
    for query in found_by.split():
        assert await store.find(query) == await store.find(normalize("NFD", query)) == [text], query
    for query in missed_by.split():
        assert await store.find(query) == [], query


async def test_search_needs_no_recent_sqlite(store, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (db := connect(*arguments, **options)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    await store.add("bob", "word")
    assert await store.find("word") == ["word"]
    since_3_26 = "RETURNING|STRICT|MATERIALIZED|remove_diacritics 2|trigram|contentless_delete|->>|iif"
    assert "fts5" in " ".join(statements) and not re.search(since_3_26, " ".join(statements))


async def test_a_query_is_never_syntax(store):
    await store.add("bob", "tea", "tea or coffee", "teapot")
    assert await store.find("tea OR coffee") == ["tea or coffee"]
    assert await store.find("tea*") == await store.find('"tea') == ["tea or coffee", "tea"]
    for query in "NEAR(tea coffee)", "text:tea", '")', "tea NOT coffee", "'; DROP TABLE posts; --", "*", "\0":
        assert await store.find(query) == [], query
    for query in " ", "x" * (limits.SEARCH_QUERY_LENGTH + 1):
        with pytest.raises(Failure, match="characters"):
            await store.find(query)


async def test_search_is_newest_first_scoped_paged_and_current(store):
    for n in range(6):
        await store.add(["bob", "carol"][n % 2], f"note {n}")
    assert await store.find("note", "agent:carol") == ["note 5", "note 3", "note 1"]
    assert await store.find("note", "agent:dave") == []
    await store.add("bob", "note 6")
    first, _ = await store.archive.search("note", "", "", 4)
    second, _ = await store.archive.search("note", "", first.cursor, 4)
    assert texts(first) + texts(second) == [f"note {n}" for n in reversed(range(7))]
    assert second.cursor is None


@pytest.mark.parametrize("damage", ["deleted", "garbage", "another history"])
async def test_the_index_rebuilds_itself(store, tmp_path_factory, damage):
    await store.add("bob", "word here")
    with closing(Store(tmp_path_factory.mktemp("other"))) as other:
        await other.add("bob", "elsewhere", "word there")
        await other.find("word")
    if damage != "deleted":
        store.index.write_bytes(b"junk" * 4096 if damage == "garbage" else other.index.read_bytes())
    assert await store.find("word") == ["word here"]
    assert store.index.stat().st_mode & 0o077 == 0


async def test_indexing_waits_for_a_quiet_store(store, nursery, autojump_clock):
    nursery.start_soon(store.archive.keep_indexed)
    for _ in range(20):
        await store.add("bob", "busy")
        await trio.sleep(limits.INDEX_QUIET / 2)
    assert not store.index.exists()
    while not store.index.exists():
        await trio.sleep(limits.INDEX_QUIET)
    autojump_clock.autojump_threshold = float("inf")  # or the search's deadline passes while a thread works
    assert len(await store.find("busy")) == 20


async def test_a_conversation_is_read_back_from_its_end_or_from_a_post(store):
    await store.add("bob", "1", "2", "3")
    await store.add("bob", None, "4", "5")
    history = store.archive.history
    last = history.latest("agent:bob", 3)
    assert texts(last) == ["3", "4", "5"]
    first = history.latest("agent:bob", 3, last.earlier)
    assert (texts(first), first.earlier) == (["1", "2"], None)
    four = last.items[1]["post_id"]
    assert texts(history.latest("agent:bob", 9, four)) == ["1", "2", "3"]
    assert texts(history.posts("agent:bob", four)) == ["4", "5"]
    with pytest.raises(Failure, match="is certified here"):
        history.posts("agent:bob", "0" * 40)


async def test_recent_conversations_come_newest_first_with_the_start_of_their_last_post(store):
    await store.add("bob", "old")
    await store.add("carol", "long " * 100)
    await store.add("bob", "new", None)
    found = await store.archive.recent("", 9)
    assert [(each["address"], each["last"]["text"]) for each in found] == [
        ("agent:bob", "new"),
        ("agent:carol", ("long " * 100)[: limits.PREVIEW_LENGTH]),
    ]
    assert [each["address"] for each in await store.archive.recent("Car", 9)] == ["agent:carol"]
