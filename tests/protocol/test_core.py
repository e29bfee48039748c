"""What every layer rests on: the output gate, randomness, rates and storage keys."""

from functools import partial

import pytest

from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import Codec, Count, Hash, Label, Malformed, Signature, encode, ordinal
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.io import Entropy, Io
from sharness_protocol.core.rates import Bucket


def test_words_wait_for_every_earlier_write_and_for_no_later_one():
    io, resumed = Io(bytes(32)), []
    io.emit(n.Reply(1, "at once"))
    assert io.finish() == [n.Reply(1, "at once")]
    io.read([b"k"], resumed.append)
    [read] = io.finish()
    writes = []
    for number in 2, 3:
        io.put(b"k", b"v")
        io.delete(b"old")
        io.emit(n.Reply(number, "after the write"))
        writes += io.finish()
    assert [write.changes for write in writes] == [{b"k": b"v", b"old": None}] * 2
    io.emit(n.Reply(4, "with no write of its own"))
    io.note("counted")
    assert io.finish() == [n.Note("counted", 1)]
    for done, released in (read, []), (writes[0], [2]), (writes[1], [3, 4]):
        io.completed(n.StorageCompleted(done.id, {}))
        assert [reply.request for reply in io.finish()] == released


def test_a_read_follows_the_write_of_its_event_and_work_resumes_once():
    io, resumed = Io(bytes(32)), []
    io.scan(b"a/", resumed.append, start=b"a/5", limit=2)
    io.put(b"a/6", b"")
    write, scan = io.finish()
    assert scan == n.Scan(scan.id, b"a/5", b"a0", 2) and io.finish() == []
    io.completed(n.StorageCompleted(write.id, {}))
    io.completed(n.StorageCompleted(scan.id, {b"a/6": b""}))
    assert resumed == [{b"a/6": b""}]


def test_a_timer_resumes_its_work_once_unless_it_was_cancelled():
    io, resumed = Io(bytes(32)), []
    for timer in "kept", "cancelled":
        io.set_timer(timer, 2, partial(resumed.append, timer))
    for timer in "cancelled", "never set":
        io.cancel_timer(timer)
    assert io.finish() == [n.SetTimer("kept", 2), n.SetTimer("cancelled", 2), n.CancelTimer("cancelled")]
    for timer in "cancelled", "kept", "kept":
        io.fired(timer)
    assert resumed == ["kept"] and not io.has_timer("kept")


def test_random_bytes_follow_from_the_seed_and_never_repeat():
    def draw(seed):
        take = Entropy(seed).take
        return [take(size) for size in sizes]

    sizes = [16] * 300 + [5000, 2048, 33]
    drawn = draw(bytes(32))
    assert list(map(len, drawn)) == sizes and len({each[:16] for each in drawn}) == len(sizes)
    assert drawn == draw(bytes(32)) != draw(b"1" * 32)


def test_a_bucket_refills_at_its_rate_up_to_its_burst_and_ignores_a_clock_that_goes_back():
    bucket = Bucket(2, 4, now=100)
    steps = [(4, 100, True), (1, 100, False), (2, 100.5, False), (2, 101, True), (1, 101, False)]
    steps += [(5, 200, False), (3, 200, True), (1, 50, True), (1, 50, False)]
    assert [(amount, now, bucket.take(amount, now)) for amount, now, _ in steps] == steps


def test_storage_keys_sort_as_their_numbers_and_a_prefix_has_an_end():
    assert ordinal(255) < ordinal(256) == bytes.fromhex("0000000000000100")
    assert [n.prefix_end(prefix) for prefix in (b"a/", b"ab\xff\xff")] == [b"a0", b"ac"]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Hash, [bytes(32)], [bytes(31), bytes(33)]),
        (Signature, [bytes(64)], [bytes(63), bytes(65)]),
        (Count, [0, 2**53], [-1, 2**53 + 1]),
        (Label, ["", "x" * 256], ["x" * 257]),
    ],
)
def test_a_field_has_exact_bounds(kind, good, bad):
    assert [Codec(kind).decode(encode(value)) for value in good] == good
    for value in bad:
        with pytest.raises(Malformed):
            Codec(kind).decode(encode(value))


def test_a_failure_reads_as_its_message():
    failure = Failure("refused", "bob said no", post_id="1")
    assert (str(failure), failure.details) == ("bob said no", {"post_id": "1"})
