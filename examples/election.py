"""A bug that needs four leader changes in a row.

    python examples/election.py run election --strategy guided --runs 1000

Five servers elect a leader, which takes over the ledger of its voters and has a majority store it. Each
takeover leaves a marker in the ledger until the next commit. The bug: the ledger has room for only four
markers, and a fifth overwrites the balance.
"""

from dataclasses import dataclass
from functools import partial
from random import Random

from sharness_protocol.core.node import Boot, Deliver, Received, Send, SetTimer, TimerFired
from sharness_sim import FaultPolicy, NetworkPartition, Quiescence, Runner, SafetyInvariant, Scenario

SERVERS = "abcde"
MAJORITY = 3


@dataclass(frozen=True)
class Elect:
    term: int


@dataclass(frozen=True)
class Vote:
    term: int
    written_in: int
    ledger: tuple


@dataclass(frozen=True)
class Store:
    term: int
    ledger: tuple


@dataclass(frozen=True)
class Stored:
    term: int


class Server:
    def __init__(self, name, room):
        self.name, self.room = name, room
        self.term, self.written_in, self.ledger = 0, 0, ("balance",)
        self.votes, self.copies = [], 0

    def handle(self, event, now):
        match event:
            case Boot(seed):
                self.random = Random(seed)
                return [self.wait()]
            case TimerFired("silence"):
                self.term += 1
                self.votes, self.copies = [Vote(self.term, self.written_in, self.ledger)], 0
                return [*self.to_all(Elect(self.term)), self.wait()]
            case TimerFired("commit") if self.copies >= MAJORITY:
                self.ledger = self.ledger[:1]
                return [Deliver(self.ledger), *self.store()]
            case Received(sender, Elect(term)) if term > self.term:
                self.term, self.votes, self.copies = term, [], 0
                return [Send(sender, Vote(term, self.written_in, self.ledger)), self.wait()]
            case Received(_, Vote(term) as vote) if term == self.term and self.votes:
                self.votes.append(vote)
                return self.take_over() if len(self.votes) == MAJORITY else []
            case Received(_, Store(term, ledger)) if term == self.written_in and len(ledger) > len(
                self.ledger
            ):
                pass  # the commit has overtaken it
            case Received(sender, Store(term, ledger)) if term >= self.term:
                self.term, self.written_in, self.ledger, self.votes, self.copies = term, term, ledger, [], 0
                return [Send(sender, Stored(term)), self.wait()]
            case Received(_, Stored(term)) if term == self.term and self.copies:
                self.copies += 1
        return []

    def take_over(self):
        newest = max(self.votes, key=lambda vote: vote.written_in).ledger
        self.ledger = (*newest, f"{self.name} leads")[-1 - self.room :]
        return self.store()

    def store(self):
        self.written_in, self.copies = self.term, 1
        return [*self.to_all(Store(self.term, self.ledger)), SetTimer("commit", 0.05), self.wait()]

    def to_all(self, message):
        return [Send(name, message) for name in SERVERS if name != self.name]

    def wait(self):
        return SetTimer("silence", self.random.uniform(1, 2))


def setup(room, model):
    for name in SERVERS:
        model.node(name, partial(Server, name, room))
    model.observe = lambda snapshot: [ledger for name in SERVERS for ledger in snapshot.delivered(name)]
    model.declare(
        FaultPolicy("cut off", [NetworkPartition([name], heal_after=2) for name in SERVERS], times=8),
        SafetyInvariant("the balance survives", lambda commits: all(c == ("balance",) for c in commits)),
        Quiescence(lambda commits: len(commits) >= 3),
    )


ELECTION = Scenario("election", partial(setup, 4), "Loses the balance after four leader changes in a row")

if __name__ == "__main__":
    Runner([ELECTION]).main()
