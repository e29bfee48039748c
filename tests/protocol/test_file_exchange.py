"""Whom a member asks for a file and when, which chunks it takes, and what it answers."""

from hashlib import sha256

import pytest

from sharness_protocol.communication.messages import Chunk, WantChunk
from sharness_protocol.core import limits
from sharness_protocol.endpoint.api import PutFile
from sharness_protocol.endpoint.conversation.file_exchange import FileExchange
from sharness_protocol.endpoint.shelf import Shelf
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Use
from workbench import START, THREE, Workbench

DATA, OTHER = b"aaaabbbbc", b"other"
FILE = sha256(DATA).digest()
PIECES = [b"aaaa", b"bbbb", b"c"]
TIMEOUT = limits.FETCH_TIMEOUT + 1


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(limits, "FILE_CHUNK_BYTES", 4)
    monkeypatch.setattr(limits, "FILE_CHUNKS_AHEAD", 2)
    monkeypatch.setattr(limits, "SLOWEST_LINK_BYTES_PER_SECOND", 4)
    monkeypatch.setattr(limits, "SMALLEST_FILE_BYTES", 6)


def part(data=DATA, size=None):
    return {"sha256": sha256(data).hexdigest(), "size": size or len(data)}


class Exchange(Workbench):
    def __init__(self):
        super().__init__(THREE)
        self.shelf, self.settled = Shelf(self.io), []
        self.load()

    def load(self):
        self.scope.close()
        self.files = FileExchange(
            self.scope, self.seat, self.shelf, self.patience, lambda: self.settled.append(True)
        )

    def asks(self, after=0, data=DATA):
        """Who is asked for which chunk. It must be of this file."""
        self.wait(after)
        self.files.advance()
        asked = self.said()
        assert {want.file for want, _ in asked} <= {sha256(data).digest()}
        return [f"{peer} {want.index}" for want, peer in asked]

    def give(self, peer, *pieces, start=0, data=DATA):
        for index, piece in enumerate(pieces, start):
            self.files.receive(peer, Chunk(sha256(data).digest(), index, piece))

    def answer(self, index=0, unsure=False):
        self.said()
        self.files.serve("carol", WantChunk(FILE, index), unsure=unsure)
        return self.said()

    @property
    def use(self):
        return self.stored(t.USES).get(self.id + FILE)

    @property
    def chunks(self):
        return list(self.stored(t.CHUNKS).values())

    @property
    def idle(self):
        return not (self.asks() or self.files.busy or self.timers)

    @property
    def arrived(self):
        return self.chunks == PIECES and self.shelf.holds(self.id, FILE)


@pytest.fixture
def alice():
    return Exchange()


@pytest.fixture
def offered(alice):
    assert alice.files.offered(part(), "carol") == "coming" and alice.asks() == ["carol 0", "carol 1"]
    return alice


@pytest.fixture
def certified(alice):
    alice.files.certified(part(), "carol", 0)
    assert alice.asks() == ["carol 0", "carol 1"]
    return alice


@pytest.fixture
def held(certified):
    certified.give("carol", *PIECES)
    certified.said()
    return certified


def lose_a_chunk(alice):
    del alice.storage.rows[t.CHUNKS.key(min(alice.stored(t.CHUNKS)))]
    assert alice.answer() == [(Chunk(FILE, 0, None), "carol")]


def test_an_offered_file_is_fetched_a_few_chunks_ahead_and_withheld_from_the_agent(offered):
    assert offered.timers == {"file": TIMEOUT} and offered.asks(1) == []
    offered.give("carol", PIECES[0])
    assert offered.files.offered(part(), "carol") == "coming" and offered.asks() == ["carol 2"]
    assert (offered.use.chunks, offered.patience.waited, offered.settled) == (1, 0, [])
    offered.give("carol", *PIECES[1:], start=1)
    assert offered.use == Use("carol", 9, START + 1, withheld=True) and offered.arrived and offered.idle
    assert (offered.notes, offered.settled) == ({"file_received": 1}, [True])
    assert [offered.files.offered(part(size=size), "bob") for size in (9, 8)] == ["held", "hopeless"]
    offered.files.certified(part(), "carol", 4)
    assert offered.use.height == 4 and offered.idle


def test_a_file_takes_a_least_room_and_takes_it_once(offered):
    assert [offered.files.room_needed(part(data)) for data in (DATA, OTHER, b"7 bytes")] == [0, 6, 7]
    assert [offered.files.space_of(name) for name in ("bob", "carol")] == [0, 9]


def test_a_small_file_is_allowed_less_time_and_an_own_file_is_not_withheld(alice):
    alice.files.certified(part(b"ab"), "alice", 0)
    assert alice.asks(data=b"ab") == ["bob 0"] and alice.timers == {"file": limits.FETCH_TIMEOUT + 0.5}
    assert alice.shelf.is_open(sha256(b"ab").digest())


def test_only_its_sender_is_asked_for_an_offered_file_and_ever_more_slowly(offered):
    offered.give("carol", PIECES[0])
    offered.said()
    for waited in TIMEOUT, 2 * TIMEOUT, 4 * TIMEOUT:
        assert offered.asks(offered.timers["file"]) == ["carol 1", "carol 2"]
        assert offered.timers == {"file": waited}
    offered.files.reconnected()
    assert offered.asks() == ["carol 1", "carol 2"]


def test_members_take_turns_with_a_certified_file_and_files_with_each_other(certified):
    assert [certified.asks(3600)[0] for _ in range(4)] == ["bob 0", "dave 0", "carol 0", "bob 0"]
    certified.files.certified(part(OTHER), "dave", 1)
    assert [certified.asks(3600)[0] for _ in range(2)] == ["dave 0", "carol 0"]
    assert certified.asks(3600, OTHER) == ["dave 0", "dave 1"]
    assert certified.asks(3600) == ["carol 0", "carol 1"]


def test_an_offered_file_goes_before_a_certified_one_which_then_resumes(certified):
    certified.give("carol", PIECES[0])
    certified.said()
    certified.files.offered(part(OTHER), "carol")
    assert certified.asks(data=OTHER) == ["carol 0", "carol 1"]
    certified.give("carol", PIECES[1], start=1)
    certified.give("carol", b"othe", b"r", data=OTHER)
    assert certified.asks() == ["carol 1", "carol 2"]


@pytest.mark.parametrize(("peer", "index"), [("bob", 0), ("carol", 1)])
def test_a_chunk_from_another_member_or_out_of_turn_is_ignored(certified, peer, index):
    certified.give(peer, b"aaaa", start=index)
    certified.give(peer, b"othe", data=OTHER)
    assert (certified.chunks, certified.asks(), certified.timers) == ([], [], {"file": TIMEOUT})


@pytest.mark.parametrize(
    ("height", "peer", "piece", "taken"),
    [
        (-1, "carol", b"aaaa", True),
        (-1, "bob", b"aaaa", False),
        (0, "bob", b"aaaa", True),
        (0, "carol", None, False),
        (0, "carol", b"aaa", False),
    ],
)
def test_a_chunk_that_waited_at_the_router_counts_if_its_sender_could_be_asked(
    offered, height, peer, piece, taken
):
    if height == 0:
        offered.files.certified(part(), "carol", 0)
    offered.load()
    offered.give(peer, piece)
    assert (offered.chunks, offered.use.chunks, offered.said()) == ([piece] * taken, taken, [])
    assert offered.files.busy == (height == 0)


def test_a_file_that_came_wholly_from_the_routers_backlog_is_checked_in_the_store(certified):
    certified.load()
    certified.give("bob", *PIECES, b"")
    certified.give("bob", None, start=3)
    certified.files.advance()
    certified.files.advance()
    assert certified.arrived and certified.idle and certified.settled == [True]
    certified.give("bob", b"xxxx")
    assert certified.arrived and certified.wakings == 3


@pytest.mark.parametrize(
    "pieces", [[None], [b"aaa"], [b"aaaa", b"bbbb", b"cc"], [b"aaaa", b"bbbb", b"x"]], ids=str
)
def test_an_offer_whose_sender_fails_to_give_the_file_is_hopeless_once(offered, pieces):
    offered.give("carol", *pieces)
    offered.said()
    assert offered.idle and not offered.storage.rows
    assert (offered.notes, offered.settled) == ({"file_unavailable": 1}, [True])
    assert [offered.files.offered(part(), "carol") for _ in range(2)] == ["hopeless", "coming"]
    assert offered.asks() == ["carol 0", "carol 1"]


@pytest.mark.parametrize(("dave", "kept"), [("revoked", False), ("untrusted", True)])
def test_a_file_that_nobody_gives_stays_awaited_only_if_a_member_could_not_be_asked(alice, dave, kept):
    alice.stand("dave", dave)
    alice.files.certified(part(), "dave", 0)
    for peer in "bob", "carol":
        assert alice.asks() == [f"{peer} 0", f"{peer} 1"] and not alice.settled
        alice.give(peer, None)
    assert alice.idle and bool(alice.use) == kept
    assert alice.files.offered(part(), "bob") == "coming"


def test_nothing_is_fetched_from_those_who_cannot_be_written_to(alice):
    alice.stand("carol", "untrusted")
    alice.files.offered(part(), "carol")
    assert alice.idle and alice.settled == [True]
    for name in "bob", "dave":
        alice.stand(name, "untrusted")
    alice.files.certified(part(), "carol", 0)
    assert alice.idle
    alice.stand("bob", "trusted")
    assert alice.asks() == ["bob 0", "bob 1"]


def test_wrong_bytes_from_one_member_rule_it_out(certified):
    certified.give("carol", b"aaaa", b"bbbb", b"x")
    certified.said()
    assert (certified.chunks, certified.asks()) == ([], ["bob 0", "bob 1"])
    certified.give("bob", b"aaaa", b"bbbb", b"x")
    certified.said()
    assert certified.asks() == certified.asks(100) == ["dave 0", "dave 1"]
    certified.give("dave", *PIECES)
    assert certified.arrived


@pytest.mark.parametrize("interruption", ["another source", "another run"])
def test_wrong_bytes_that_may_be_anothers_blame_nobody_until_the_next_try(certified, interruption):
    certified.give("carol", b"xxxx")
    peer, following = ("bob", "dave") if interruption == "another source" else ("carol", "bob")
    if peer == "carol":
        certified.load()
    certified.asks(TIMEOUT)
    certified.give(peer, *PIECES[1:], start=1)
    assert (certified.chunks, certified.asks()) == ([], [f"{peer} 0", f"{peer} 1"])
    certified.give(peer, b"xxxx", *PIECES[1:])
    certified.said()
    assert certified.asks() == [f"{following} 0", f"{following} 1"]


def being_checked(alice):
    alice.load()
    alice.give("carol", PIECES[0])
    alice.asks()
    alice.give("carol", *PIECES[1:], start=1)


def test_a_check_keeps_no_timer_and_what_is_learnt_during_it(certified):
    being_checked(certified)
    assert not certified.scope.has_timer("file")
    certified.shelf.let_in(FILE)
    certified.files.certified(part(), "bob", 5)
    assert certified.use == Use("bob", 9, START, 5) and certified.arrived


def test_a_chunk_that_the_store_has_lost_fails_the_check(certified):
    certified.load()
    certified.give("carol", *PIECES)
    del certified.storage.rows[t.CHUNKS.key(min(certified.stored(t.CHUNKS)))]
    assert certified.asks() + certified.asks() == ["carol 0", "carol 1"] and certified.chunks == []


def test_a_check_gives_way_to_an_offer_and_begins_again_later(certified):
    being_checked(certified)
    certified.files.offered(part(OTHER), "bob")
    certified.files.advance()
    assert len(certified.said()) == 2 and certified.timers == {"file": TIMEOUT} and not certified.arrived
    certified.give("bob", None, data=OTHER)
    assert certified.asks() == [] and certified.arrived


@pytest.mark.parametrize("checking", [False, True])
def test_a_download_ends_when_the_agent_posts_the_same_file(certified, checking):
    if checking:
        being_checked(certified)
    upload = None
    for piece in PIECES:
        upload = certified.shelf.upload(PutFile(piece, piece == b"c", upload)).upload
    certified.shelf.attach(certified.id, FILE, "alice")
    assert certified.asks(TIMEOUT) == [] and certified.idle and certified.arrived
    assert (certified.notes, certified.settled) == ({}, [True])


@pytest.mark.parametrize("begun", [False, True])
def test_a_file_that_was_tidied_away_is_not_fetched(alice, begun):
    alice.files.offered(part(), "carol")
    if begun:
        alice.asks()
    alice.shelf.end_use(alice.id, FILE)
    assert alice.asks(TIMEOUT) == [] and alice.idle and alice.settled == [True]


@pytest.mark.parametrize("tidied", [False, True])
def test_a_file_that_lost_its_height_rests_until_it_is_offered_again(offered, tidied):
    offered.give("carol", PIECES[0])
    offered.said()
    if tidied:
        offered.shelf.end_use(offered.id, FILE)
    offered.files.next_height()
    assert offered.idle and offered.settled == [True]
    offered.files.offered(part(), "bob")
    assert offered.asks() == (["bob 0", "bob 1"] if tidied else ["bob 1", "bob 2"])
    assert +offered.shelf.space == {"bob": 9}


def test_a_file_that_lost_does_not_stop_the_one_that_won(offered):
    offered.files.offered(part(OTHER), "bob")
    offered.files.certified(part(OTHER), "bob", 0)
    offered.asks(data=OTHER)
    offered.files.next_height()
    assert offered.asks(data=OTHER) == [] and offered.timers == {"file": TIMEOUT}
    offered.give("bob", b"othe", b"r", data=OTHER)
    assert offered.idle and offered.notes == {"file_received": 1}


def test_an_offer_with_another_size_starts_afresh(offered):
    offered.give("carol", PIECES[0])
    offered.said()
    offered.files.offered(part(size=3), "bob")
    assert (offered.chunks, offered.asks(), offered.use.size, offered.use.height) == ([], ["bob 0"], 3, -1)


def test_no_offer_changes_what_is_certified(certified):
    certified.give("carol", PIECES[0])
    before = certified.use
    certified.files.offered(part(size=3), "bob")
    certified.files.certified(part(), "bob", 0)
    assert (certified.use, certified.chunks) == (before, PIECES[:1])


@pytest.mark.parametrize("how", ["read", "load", "offer"])
@pytest.mark.parametrize("let_in", [False, True])
def test_a_file_that_was_here_once_comes_back_as_it_was(held, how, let_in):
    if let_in:
        held.shelf.let_in(FILE)
    before = held.use
    lose_a_chunk(held)
    assert held.idle
    {
        "read": lambda: held.files.try_again(FILE),
        "load": held.load,
        "offer": lambda: held.files.offered(part(), "carol"),
    }[how]()
    assert held.asks() == ["carol 0", "carol 1"]
    held.give("carol", *PIECES)
    assert held.arrived and held.use == before


def test_a_file_that_is_here_or_unknown_gives_it_no_work(held):
    held.load()
    for file in FILE, bytes(32):
        held.files.try_again(file)
    assert not held.files.busy


def test_forgetting_takes_the_files_below_a_height_unless_a_post_still_needs_them(certified):
    uses = {b"a": (-1, False), b"b": (1, False), b"c": (1, True), b"d": (2, False)}
    for name, (height, in_outbox) in uses.items():
        certified.shelf.set_use(certified.id, name * 32, Use("bob", 1, START, height, in_outbox=in_outbox))
    certified.give("carol", PIECES[0])
    certified.said()
    assert certified.files.forget(2) == 2 and not certified.files.busy and certified.idle
    assert [name[-1:] for name in certified.stored(t.USES)] == [b"a", b"c", b"d"] and certified.chunks == []


def test_a_files_time_starts_when_its_post_leaves_the_outbox(held):
    held.shelf.attach(held.id, FILE, "alice")
    held.wait(5)
    for data in DATA, OTHER:
        held.files.left_outbox(part(data))
    assert held.stored(t.USES) == {held.id + FILE: Use("carol", 9, START + 5, 0)}


def test_it_denies_having_a_file_only_if_that_will_stay_so(alice):
    denial = [(Chunk(FILE, 0, None), "carol")]
    assert (alice.answer(), alice.answer(unsure=True)) == (denial, [])
    alice.files.offered(part(), "bob")
    assert alice.answer() == denial
    alice.files.certified(part(), "bob", 0)
    alice.files.next_height()
    assert alice.answer() == []


def test_each_member_is_served_a_few_chunks_at_a_time_even_after_a_loss(held):
    for _ in range(2):
        for peer in ["bob"] * 5 + ["dave"]:
            held.files.serve(peer, WantChunk(FILE, 2), unsure=True)
        assert held.said() == [(Chunk(FILE, 2, b"c"), peer) for peer in ["bob"] * 4 + ["dave"]]


def test_a_file_certified_during_its_download_is_asked_of_the_others(offered):
    offered.files.certified(part(), "carol", 0)
    offered.files.next_height()
    assert any("bob 0" in offered.asks(3600) for _ in range(4))


def test_an_author_alone_cannot_make_a_certified_file_unknown(offered):
    offered.files.certified(part(), "carol", 0)
    offered.files.next_height()
    offered.asks()
    offered.give("carol", None)
    assert offered.use and offered.asks() == ["bob 0", "bob 1"]


def test_an_own_post_corrects_the_size_that_a_peer_claimed(alice):
    alice.files.offered(part(size=3), "bob")
    upload = None
    for piece in PIECES:
        upload = alice.shelf.upload(PutFile(piece, piece == b"c", upload)).upload
    alice.shelf.attach(alice.id, FILE, "alice")
    assert [alice.files.offered(part(size=size), "carol") for size in (9, 3)] == ["held", "hopeless"]


def test_an_offer_cannot_change_the_size_of_a_certified_file_that_was_here_once(held):
    lose_a_chunk(held)
    held.files.offered(part(size=3), "bob")
    assert held.use.size == 9


def test_a_failed_offer_spoils_no_later_height(offered):
    offered.give("carol", None)
    offered.files.next_height()
    assert offered.files.offered(part(), "bob") == "coming"
