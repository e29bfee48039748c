"""The files that an endpoint holds: uploads, who may have which, and when they go."""

from collections import Counter
from hashlib import sha256
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.holdings import Holdings
from sharness_protocol.endpoint.shelf import Shelf, chunks_in
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Use
from sharness_protocol.endpoint.upkeep.file_reading import read_file
from workbench import START, Workbench

HERE, THERE, ELSEWHERE = b"h" * 32, b"t" * 32, b"e" * 32
DATA = b"aaaabbbbc"
FILE = sha256(DATA).digest()


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(limits, "FILE_CHUNK_BYTES", 4)
    monkeypatch.setattr(limits, "SMALLEST_FILE_BYTES", 5)


class Shelved(Workbench):
    def __init__(self):
        super().__init__()
        self.boot()

    def boot(self):
        self.run()
        self.shelf = Shelf(self.io)
        self.shelf.boot(dict(self.storage.rows))

    def put(self, *pieces, last=True, upload=None):
        """The last answer, or the reason for the first failure."""
        try:
            for number, piece in enumerate(pieces, 1):
                answer = self.shelf.upload(api.PutFile(piece, last and number == len(pieces), upload))
                upload = answer.upload
        except Failure as failure:
            return failure.reason
        return answer

    def read(self, index=0, loaded=(), **query):
        """The answer, and the conversations that were told to fetch the file."""
        answers, told = [], []

        def get(id):
            files = SimpleNamespace(try_again=lambda file: told.append((id, file)))
            return SimpleNamespace(files=files) if id in loaded else None

        loader = SimpleNamespace(get=get, open=lambda id, then: then())
        caller = SimpleNamespace(reply=answers.append)
        read_file(self.shelf, loader, caller, api.ReadFile(FILE.hex(), index, **query))
        self.run()
        [answer] = answers
        return getattr(answer, "reason", answer), told

    @property
    def chunks(self):
        return sorted(self.stored(t.CHUNKS).values())


@pytest.fixture
def bench():
    return Shelved()


@pytest.fixture
def full(bench):
    bench.put(b"aaaa", b"bbbb", b"c")
    return bench


def test_even_an_empty_file_has_a_chunk():
    assert [chunks_in(size) for size in (0, 1, 4, 5, 8, 9)] == [1, 1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("pieces", "chunks"),
    [([b""], [b""]), ([b"aaaa"], [b"aaaa"]), ([b"aaaa", b""], [b"aaaa"]), ([b"aaaa", b"b"], [b"aaaa", b"b"])],
)
def test_a_finished_upload_leaves_its_chunks_and_counts_as_unsent(bench, pieces, chunks):
    answer, size, file = bench.put(*pieces), len(b"".join(pieces)), sha256(b"".join(pieces)).digest()
    assert (answer.size, answer.sha256, bench.shelf.size_of(file)) == (size, file.hex(), size)
    assert (bench.chunks, bench.stored(t.UPLOADS), bench.changes) == (chunks, {}, ["files"])
    assert bench.stored(t.USES) == {t.NO_CONVERSATION + file: Use("", size, START)}
    assert bench.shelf.space == {"": 5}
    assert bench.put(b"", upload=answer.upload) == "invalid_request" and bench.chunks == chunks


@pytest.mark.parametrize(
    ("piece", "last", "why"),
    [(b"ccc", False, "invalid_request"), (b"ccccc", True, "invalid_request"), (b"cc", True, "too_large")],
)
def test_a_wrong_piece_ends_its_upload_and_leaves_nothing(bench, monkeypatch, piece, last, why):
    monkeypatch.setattr(limits, "FILE_BYTES", 9)
    begun = bench.put(b"aaaa", b"bbbb", last=False)
    assert (begun.size, begun.sha256, bench.stored(t.UPLOADS)) == (8, None, {begun.upload: 8})
    assert bench.put(piece, last=last, upload=begun.upload) == why
    assert bench.put(b"c", upload=begun.upload) == "invalid_request"
    assert (bench.chunks, bench.stored(t.UPLOADS)) == ([], {})
    assert bench.put(b"aaaa", b"bbbb", b"c").size == 9


def test_the_limit_on_a_file_is_named_in_mebibytes(bench, monkeypatch):
    monkeypatch.setattr(limits, "FILE_CHUNK_BYTES", 4 * limits.MIB)
    monkeypatch.setattr(limits, "FILE_BYTES", 2 * limits.MIB)
    with pytest.raises(Failure, match="at most 2 MiB"):
        bench.shelf.upload(api.PutFile(bytes(2 * limits.MIB + 1), True))


def test_an_upload_is_idle_from_its_last_piece(bench):
    begun = bench.put(b"aaaa", last=False)
    for piece in b"bbbb", b"cccc":
        bench.wait(limits.UPLOAD_IDLE)
        bench.put(b"x")
        assert bench.put(piece, last=False, upload=begun.upload).upload == begun.upload
    bench.wait(limits.UPLOAD_IDLE + 0.5)
    bench.put(b"x")
    assert (bench.chunks, bench.stored(t.UPLOADS)) == ([b"x"], {})


def test_a_restart_keeps_files_and_ends_uploads(full):
    full.put(b"xxxx", b"yyyy", last=False)
    full.shelf.attach(HERE, FILE, "alice")
    full.boot()
    assert (full.chunks, full.stored(t.UPLOADS)) == ([b"aaaa", b"bbbb", b"c"], {})
    assert full.shelf.holds(HERE, FILE) and not full.shelf.holds(THERE, FILE)
    assert full.shelf.space == {"alice": 9}


def test_a_file_is_stored_once_and_goes_with_its_last_use(full):
    full.shelf.attach(HERE, FILE, "alice")
    full.put(b"aaaa", b"bbbb", b"c")
    full.shelf.attach(THERE, FILE, "alice")
    assert full.stored(t.USES) == {id + FILE: Use("alice", 9, START, in_outbox=True) for id in (HERE, THERE)}
    full.shelf.end_use(HERE, FILE)
    assert (full.chunks, +full.shelf.space) == ([b"aaaa", b"bbbb", b"c"], {"alice": 9})
    full.shelf.end_use(THERE, FILE)
    assert (full.chunks, +full.shelf.space) == ([], {}) and not full.storage.rows


def test_an_own_post_with_a_file_that_was_on_its_way_ends_the_download(full):
    full.shelf.set_use(HERE, FILE, Use("bob", 9, 1.0, 7, b"p" * 16, 1, withheld=True))
    full.shelf.put_chunk(b"p" * 16, 0, b"half")
    assert not full.shelf.holds(HERE, FILE)
    full.shelf.attach(HERE, FILE, "alice")
    assert full.stored(t.USES) == {HERE + FILE: Use("bob", 9, 1.0, 7, in_outbox=True)}
    assert full.chunks == [b"aaaa", b"bbbb", b"c"]


def test_what_never_joined_a_history_is_dropped_after_its_time_and_looked_for_hourly(bench):
    def begin_another():
        bench.shelf.begin_use(THERE, FILE, Use("bob", 1, bench.io.now, 0))
        return {name[32:33] for name in bench.stored(t.USES) if name.startswith(HERE)}

    bench.shelf.put_chunk(b"p" * 16, 0, b"half")
    for name, fields in {
        b"c": {"height": 0},
        b"o": {"in_outbox": True},
        b"p": {"partial": b"p" * 16, "chunks": 1},
    }.items():
        bench.shelf.set_use(HERE, name * 32, Use("bob", 9, START, **fields))
    for seconds in limits.UNSENT_FILE_SECONDS, limits.RETRY_DELAY_MAX:
        bench.wait(seconds)
        assert begin_another() == {b"c", b"o", b"p"}
    bench.wait(0.5)
    assert begin_another() == {b"c", b"o"} and bench.chunks == []


def test_letting_a_file_in_opens_it_in_every_conversation_and_no_other_file(bench):
    withheld = Use("bob", 9, START, 0, withheld=True)
    for id, file in (HERE, FILE), (THERE, FILE), (ELSEWHERE, bytes(32)):
        bench.shelf.set_use(id, file, withheld)
    assert not bench.shelf.is_open(FILE)
    bench.shelf.let_in(FILE)
    assert bench.shelf.is_open(FILE) and not bench.shelf.is_open(bytes(32))
    opened = replace(withheld, withheld=False)
    assert bench.stored(t.USES) == {
        HERE + FILE: opened,
        THERE + FILE: opened,
        ELSEWHERE + bytes(32): withheld,
    }
    bench.shelf.let_in(FILE)
    assert bench.io.finish() == []


def test_a_piece_past_the_end_is_missing_but_no_sign_of_damage(full):
    pieces = []
    for index in 2, 3:
        full.shelf.read(FILE, index, pieces.append)
        full.run()
    assert pieces == [b"c", None] and full.read(2) == (api.FilePiece(b"c", 9), [])


@pytest.mark.parametrize("back_meanwhile", [False, True])
def test_a_file_that_lacks_a_chunk_is_dropped_but_not_a_copy_that_came_since(full, back_meanwhile):
    del full.storage.rows[t.CHUNKS.key(min(full.stored(t.CHUNKS)))]
    pieces = []
    for _ in range(2):
        full.shelf.read(FILE, 0, pieces.append)
    full.run(1)
    if back_meanwhile:
        full.put(b"aaaa", b"bbbb", b"c")
    assert full.chunks == [b"aaaa", b"bbbb", b"c"] * back_meanwhile and pieces == [None, None]
    assert list(full.stored(t.FILES)) == [FILE] * back_meanwhile


def test_reading_a_file_that_is_on_its_way_has_it_fetched_wherever_it_is_certified(bench):
    bench.shelf.set_use(b"x" * 32, bytes(32), Use("bob", 9, START, 3))
    bench.shelf.set_use(ELSEWHERE, FILE, Use("bob", 9, START, partial=b"p" * 16))
    assert bench.read(loaded=[ELSEWHERE]) == ("unknown_file", [])
    for id in HERE, THERE:
        bench.shelf.set_use(id, FILE, Use("bob", 9, START, 0, id[:16]))
    assert bench.read(loaded=[THERE, ELSEWHERE]) == ("pending", [(THERE, FILE)])


def test_holdings_count_only_watched_conversations_and_only_until_they_hold_nothing():
    holdings = Holdings()

    def elsewhere(conversation):
        return [holdings.elsewhere(conversation, name) for name in ("bob", "carol")]

    holdings.recount(ELSEWHERE, lambda: Counter(bob=100))
    for id, sizes in (HERE, Counter(bob=1, carol=2)), (THERE, Counter(bob=10)), (THERE, Counter(bob=20)):
        holdings.watch(id)
        holdings.recount(id, sizes.copy)
    assert [elsewhere(id) for id in (HERE, THERE, ELSEWHERE)] == [[20, 0], [1, 2], [21, 2]]
    holdings.recount(THERE, Counter)
    holdings.recount(THERE, lambda: Counter(bob=5))
    assert elsewhere(ELSEWHERE) == [1, 2]
    holdings.forget(HERE)
    assert elsewhere(ELSEWHERE) == elsewhere(HERE) == [0, 0]
