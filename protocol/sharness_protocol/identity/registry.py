"""The Registry Node: it issues cards, keeps the bulletin, and witnesses each endpoint's life.

Issuing is a single Claim, so several Registries can share one database and a name is still issued once.
"""

from collections.abc import Callable
from functools import partial

from ..core import limits
from ..core import node as n
from ..core.encoding import WIRE_VERSION, Malformed, encode
from ..core.failures import Failure
from ..core.io import Io, WithRows
from ..core.rates import Bucket
from . import admission
from . import registry_wire as w
from .bulletin import Bulletin
from .cards import Card, issue_card
from .keys import Keys, can_encrypt_to, verify
from .successions import Succession, rotation_hash

_Reply = Callable[[w.Answer], None]


def card_key(name: str) -> bytes:
    return b"card/" + name.encode()


def life_key(name: str) -> bytes:
    return b"life/" + name.encode()


def _profile_key(name: str) -> bytes:
    return b"profile/" + name.encode()


def _cards(rows: n.Rows) -> tuple[Card, ...]:
    return tuple(map(w.CARD.decode, rows.values()))


def _admit(condition: object, why: str, reason: str = "not_admitted") -> None:
    if not condition:
        raise Failure(reason, why)


class Registry:
    """With `shared`, other Registries write to the same store, so it looks there for news."""

    def __init__(self, keys: Keys, admission_token: str, *, shared: bool = False) -> None:
        self._keys, self._admission_token, self._shared = keys, admission_token, shared
        self._io = Io(bytes(32))  # it draws nothing at random
        self._bulletin = Bulletin(self._io, lambda: self._tell(self._followers, "news"))
        self._rates: dict[str, Bucket] = {}  # by link
        self._news_rates: dict[str, Bucket] = {}  # by name
        self._followers: dict[str, None] = {}
        self._checked_in: dict[bytes, dict[str, None]] = {}  # links, by card
        self._card_on: dict[str, bytes] = {}

    def handle(self, event: n.Event, now: float) -> list[n.Effect]:
        io = self._io
        io.begin(now)
        match event:
            case n.LinkUp(link):
                rate = limits.REGISTRY_REQUESTS_PER_SECOND
                self._forget(link)
                self._rates[link] = Bucket(rate, 2 * rate, now)
                io.emit(n.Send(link, encode(w.Greeting(WIRE_VERSION, self._keys.signing_key))))
            case n.LinkDown(link):
                self._forget(link)
            case n.Received(link, message) if link in self._rates:
                self._receive(link, message)
            case n.StorageCompleted():
                io.completed(event)
            case n.TimerFired(timer):
                io.fired(timer)
        return io.finish()

    def _receive(self, link: str, message: bytes) -> None:
        try:
            if self._rates[link].take(1, self._io.now):
                return self._ask(link, w.TO_REGISTRY.decode(message))
        except Malformed:
            pass
        self._forget(link)
        self._io.note("link_refused")
        self._io.emit(n.Close(link))

    def _forget(self, link: str) -> None:
        self._rates.pop(link, None)
        self._followers.pop(link, None)
        self._check_out(link)

    def _check_out(self, link: str) -> None:
        if card := self._card_on.pop(link, None):
            del self._checked_in[card][link]
            if not self._checked_in[card]:
                del self._checked_in[card]

    def _tell(self, links: dict[str, None], at: w.Topic, but: str = "") -> None:
        for link in links:
            if link != but:
                self._io.emit(n.Send(link, encode(w.Look(at))))

    def _ask(self, link: str, question: w.Question) -> None:
        io, id = self._io, question.id

        def reply(answer: w.Answer) -> None:
            io.emit(n.Send(link, encode(answer)))

        def with_cards(rows: n.Rows) -> None:
            reply(w.Cards(id, _cards(rows)))

        match question:
            case w.Lookup(_, names):
                io.read([card_key(name) for name in names], with_cards)
            case w.Browse(_, w.WHAT_ELSE):
                reply(w.Abilities(id, ("bulletin",)))
            case w.Browse(_, prefix, after):
                start = max(card_key(prefix), card_key(after) + b"\0")
                io.scan(card_key(prefix), with_cards, start=start, limit=limits.DIRECTORY_PAGE)
            case w.Inquire(_, names):
                io.read(
                    [life_key(name) for name in names],
                    lambda rows: reply(w.Upgraded(id, tuple(one for one in names if life_key(one) in rows))),
                )
            case w.ReadProfiles(_, names):
                io.read(
                    [_profile_key(name) for name in names],
                    lambda rows: reply(w.Profiles(id, tuple(map(w.PROFILE.decode, rows.values())))),
                )
            case w.Publish(_, profile):
                publish = partial(self._try, id, reply, self._publish, question, reply)
                self._read([_profile_key(profile.card.name)], publish)
            case w.Follow():
                self._bulletin.refresh(partial(self._follow, link, question, reply))
            case w.CheckIn(_, card):
                then = partial(self._check_in, link, question, reply)
                self._read([card_key(card.name), life_key(card.name)], partial(self._try, id, reply, then))
            case w.Enrol() if not admission.is_invitation(question.credential, "replacement"):
                self._try(id, reply, self._enrol, link, question, reply)
            case _:
                self._read([card_key(question.name)], partial(self._change, question, reply))

    def _read(self, keys: list[bytes], then: WithRows) -> None:
        self._bulletin.refresh(partial(self._io.read, keys, then))

    def _try(self, id: int, reply: _Reply, act: Callable[..., None], *args: object) -> None:
        try:
            act(*args)
        except Failure as failure:
            self._io.note("enrolment_denied")
            reply(w.Denied(id, failure.reason, failure.message))

    def _follow(self, link: str, follow: w.Follow, reply: _Reply) -> None:
        if link in self._rates:
            self._followers[link] = None
        if self._shared and not self._io.has_timer("news"):
            self._poll()
        reply(self._bulletin.page(follow))

    def _poll(self) -> None:
        if self._followers:
            self._io.set_timer("news", limits.NEWS_POLL, partial(self._bulletin.refresh, self._poll))

    def _applicant(self, enrol: w.Enrol, order: admission.Order) -> Card:
        name, principal = enrol.name, enrol.principal
        claim = w.enrolment_hash(self._keys.signing_key, name, principal, enrol.encryption_key)
        proven = verify(enrol.signing_key, claim, enrol.proof) and can_encrypt_to(enrol.encryption_key)
        _admit(proven, "the keys are not proven")
        _admit(principal.isprintable(), "the principal holds characters that cannot be printed")
        self._check_order(enrol.credential, name, principal, order)
        return issue_card(self._keys, name, principal, enrol.signing_key, enrol.encryption_key)

    def _check_order(self, credential: str, name: str, principal: str, order: admission.Order) -> None:
        why = admission.objection(self._admission_token, credential, name, principal, self._io.now, order)
        _admit(why is None, why or "")

    def _enrol(self, link: str, enrol: w.Enrol, reply: _Reply) -> None:
        def claimed(rows: n.Rows) -> None:
            if _cards(rows) == (card,):
                if link in self._followers:  # so that nobody takes it for the first release meanwhile
                    self._io.claim(life_key(card.name), encode(w.Life()), lambda rows: None)
                return reply(w.Cards(enrol.id, (card,)))
            used = "the invitation was already used: " if admission.is_invitation(enrol.credential) else ""
            reply(w.Denied(enrol.id, "name_taken", f"{used}{enrol.name} belongs to another agent"))

        card = self._applicant(enrol, "invitation")
        self._io.claim(card_key(enrol.name), encode(card), claimed)

    def _check_in(self, link: str, said: w.CheckIn, reply: _Reply, rows: n.Rows) -> None:
        card, life, lines = said.card, said.life, self._bulletin.lines
        proven = verify(card.signing_key, w.check_in_hash(card, life, said.yields), said.signature)
        _admit(proven and card.issued_by(self._keys.signing_key), "the card is not proven")
        advice = f"ask the hub's operator for `sharness invite {card.name} --replace`"
        _admit(lines.current(card) == card, f"another key holds this name here: {advice}", "key_retired")
        first = encode(lines.first(card))
        if (held := rows.get(card_key(card.name))) is None:  # the Registry was restored from before it
            again = partial(self._try, said.id, reply, self._check_in, link, said, reply)
            self._io.note("card_restored")
            return self._io.claim(card_key(card.name), first, lambda claimed: again(rows | claimed))
        why = f"it has given the name {card.name} to another agent, after it was restored from a backup"
        _admit(held == first or lines[card.name], why, "name_taken")
        before = w.LIFE.decode(row) if (row := rows.get(life_key(card.name))) else w.Life()
        before = before if before.card == card.id else w.Life()
        others = self._checked_in.get(card.id, {})
        if said.yields:
            self._tell(others, "twin", but=link)
        elif life.count > before.count:
            self._io.put(life_key(card.name), encode(w.Life(card.id, life.count, life.run)))
            if life.run != before.run:
                self._tell(others, "life", but=link)
        if link in self._rates:
            self._check_out(link)
            self._checked_in.setdefault(card.id, {})[link], self._card_on[link] = None, card.id
        reply(w.Witnessed(said.id, before))

    def _publish(self, asked: w.Publish, reply: _Reply, rows: n.Rows) -> None:
        profile, card = asked.profile, asked.profile.card
        _admit(profile.issued_by(self._keys.signing_key), "the profile is not proven")
        _admit(self._bulletin.lines.current(card) == card, "this key is retired", "key_retired")
        earlier = next(map(w.PROFILE.decode, rows.values()), None)
        if earlier is None or earlier.card != card or earlier.version < profile.version:
            self._io.put(_profile_key(card.name), encode(profile))
        reply(w.Cards(asked.id, ()))

    def _change(self, asked: w.Change, reply: _Reply, rows: n.Rows) -> None:
        def next_entry() -> w.Entry | None:
            try:
                if entry := self._entry_for(asked, _cards(rows)):
                    return entry
                line = self._bulletin.lines[asked.name]
                reply(w.Cards(asked.id, (line[-1].last_card,) if line else ()))
            except Failure as failure:
                reply(w.Denied(asked.id, failure.reason, failure.message))
            return None

        self._bulletin.append(next_entry)

    def _entry_for(self, asked: w.Change, stored: tuple[Card, ...]) -> w.Entry | None:
        """What the bulletin still lacks of this change. Raises `Failure`."""
        name, line = asked.name, self._bulletin.lines[asked.name]
        if isinstance(asked, w.Announce):
            return None if self._bulletin.has(asked.entry) else self._announced(asked.entry)
        _admit(line or stored, f"it knows no agent:{name}", "unknown_agent")
        last = line[-1].last_card if line else stored[0]
        current, generation = (line[-1].new, line[-1].generation + 1) if line else (last, 1)
        new: Card | None = None
        if isinstance(asked, w.Rotate):
            new = issue_card(self._keys, name, asked.old.principal, asked.signing_key, asked.encryption_key)
            hashed = rotation_hash(self._keys.signing_key, asked.old, new.id)
            proven = verify(new.signing_key, hashed, asked.proof) and can_encrypt_to(new.encryption_key)
            _admit(proven and verify(asked.old.signing_key, hashed, asked.consent), "the keys are not proven")
        elif isinstance(asked, w.Enrol):
            new = self._applicant(asked, "replacement")
            _admit(new.principal == last.principal, f"the principal of {name} is {last.principal[:100]}")
        else:
            self._check_order(asked.credential, name, "", "revocation")
        if new == current and line:
            return None
        _admit(new != last and all(new != earlier.old for earlier in line), "that key has been used before")
        if isinstance(asked, w.Rotate):
            _admit(asked.old == current, f"this key no longer holds the name {name}", "key_retired")
            _admit(len(line) < limits.KEY_CHANGES, f"{name} has had {len(line)} keys", "too_large")
            self._count_news(name)
            return Succession.issue(self._keys, last, new, generation, asked.consent, b"")
        ticket = admission.ticket(asked.credential)
        unused = all(earlier.ticket != ticket for earlier in line)
        _admit(unused, "this invitation or order was already used: the hub's operator can make another")
        # By the clock, so that it also overrides generations that a restored Registry has forgotten.
        return Succession.issue(self._keys, last, new, max(generation, int(self._io.now)), None, ticket)

    def _announced(self, entry: w.Entry) -> w.Entry:
        lines = self._bulletin.lines
        _admit(entry.issued_by(self._keys.signing_key), "the entry is not proven")
        if isinstance(entry, Succession):
            _admit(lines.may_add(entry), f"{entry.name} has another key here", "key_retired")
        else:
            _admit(lines.current(entry.card) == entry.card, "this key is retired", "key_retired")
            self._count_news(entry.name)
        return entry

    def _count_news(self, name: str) -> None:
        most, now = limits.NEWS_PER_NAME_PER_DAY, self._io.now
        allowed = self._news_rates.setdefault(name, Bucket(most / 86400, most, now)).take(1, now)
        _admit(allowed, f"{name} has announced {most} changes in a day: try again in an hour", "overloaded")
