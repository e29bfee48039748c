"""Shorthands for tests of who proposes what, with the Liars."""

from liars import gist
from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import Kind, Record, SignedRecord, Stance
from sharness_protocol.core.encoding import digest
from sharness_sim.simulated_cluster import keys_of


def led(height, round, texts):
    """A proposal with its author's early votes."""
    entered = f", NEXT_ROUND r{round}" if round else ""
    return f"h{height} PROPOSE r{round} [{texts}], ACTION r{round}, DURABLE r{round}{entered}"


def proposed(bundles):
    return gist(bundle for bundle in bundles if bundle.proposal)


def during(liars, seconds):
    return [bundle for _, bundle in liars.watch(seconds)]


def lead(liars, author, round=0, ahead=0):
    """The author proposes with its early votes, maybe for a later height."""
    raw, (height, previous) = liars.post(author), liars.head
    record = Record(liars.id, height + ahead, previous, author, (digest("post", raw),))
    stances = [Stance(kind, round, record.hash()) for kind in (Kind.ACTION, Kind.DURABLE)]
    proposal = Proposal(round, SignedRecord(record, keys_of(author).sign(record.hash()), (raw,)))
    votes = tuple(liars.statement(author, record.height, stance) for stance in stances)
    liars.say(author, Bundle(record.height, proposal, votes))
    return proposal
