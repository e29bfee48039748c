"""The Endpoint Node: one agent's identity, firewall, and own copy of every conversation.

It is only a switchboard. Each Event goes to the part that owns it, and each thing that a conversation
reports goes to the parts that it concerns. Then `Io` turns all that they did into one write, and the
words that wait for it.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ..communication.members import conversation_id
from ..communication.packing import Unpacking
from ..communication.records import sent_at_of
from ..core import node as n
from ..core.encoding import Malformed
from ..core.failures import Failure
from ..core.io import Io
from ..firewall.policy import Policy
from ..identity.addresses import parse_address
from ..identity.cards import Card
from . import api
from .conversation.outputs import Committed, Output, OwnPostFound, PostCertified, PostFailed
from .delivery import notices
from .delivery.held import HeldDeliveries
from .delivery.inbox import Inbox
from .delivery.pipeline import Pipeline
from .gatekeeper import Gatekeeper
from .keyring import Keyring
from .links.hub_clock import HubClock
from .links.registry_link import RegistryLink
from .links.router_link import RouterLink
from .loader import Loaded, Loader
from .losses import Losses
from .sending.approvals import Approvals
from .sending.gathers import Gathers
from .sending.intake import Intake
from .sending.receipts import Receipts
from .sending.unsent import UnsentPosts
from .settings import REGISTRY, ROUTER, Settings
from .shelf import Shelf
from .store import tables as t
from .store.scope import Scope
from .upkeep.directory import Directory
from .upkeep.enrolment import Enrolment
from .upkeep.file_reading import read_file
from .upkeep.forgetting import Forgetting
from .upkeep.news import NewsReader
from .upkeep.owner_reports import find_outdated, key_problem, recovery_problem, recovery_status
from .upkeep.presence import Presence
from .upkeep.witness import Witness


class Endpoint:
    """`policy` is the one in force at boot. PolicyChanged replaces it."""

    def __init__(self, settings: Settings, policy: Policy | None = None) -> None:
        self._settings, self._first_policy = settings, policy or Policy()
        self._deferred: list[n.Event] | None = []  # until boot has loaded all unfinished work
        self._hears_registry = False

    def handle(self, event: n.Event, now: float) -> list[n.Effect]:
        with Unpacking():
            return self._handle(event, now)

    def _handle(self, event: n.Event, now: float) -> list[n.Effect]:
        if isinstance(event, n.Boot):
            self._boot(event.seed)
        io = self._io
        io.begin(now)
        if isinstance(event, n.StorageCompleted):
            io.completed(event)
        elif isinstance(event, n.TimerFired):
            io.fired(event.timer)
        else:
            self._take(event)
        self._advance()
        return io.finish()

    def _advance(self) -> None:
        """Work flows one way, from sends through conversations to the inbox, and never back."""
        while True:
            self._intake.advance()
            for loaded, output in self._loader.advance():
                self._route(loaded, output)
            if not self._gates.pace.give_turn():
                break
        self._inbox.announce()

    def _route(self, loaded: Loaded, output: Output) -> None:
        seat = loaded.conversation.seat
        if isinstance(output, PostFailed) and output.reason == "expired" and self._clock.is_out:
            output = replace(output, message=f"{output.message} ({self._clock.problem})", blames_clock=True)
        match output:
            case Committed(post):
                self._gates.learn(post.post)
                if post.post.author == seat.me and post.post.is_the_agents:
                    loaded.pipeline.spoke(post.post.content)
                if not output.happenings and post.post.has_content and not post.post.has_control:
                    t.DROPPED.put(self._io, b"", post.id)  # it broke the contract, so no gate has read it
                for delivery in notices.of_post(seat, output) if output.seen != "yes" else ():
                    loaded.pipeline.offer(*delivery, replayed=loaded.conversation.unsure)
            case OwnPostFound(post, is_news):
                self._receipts.found(post, seat.address)
                self._approvals.found_sent(post.id)
                if is_news:
                    self._losses.found_own_post()
            case PostCertified(_, receipt, earlier) if receipt and earlier:
                self._receipts.repeated(receipt, earlier, seat.members.names)
            case PostCertified(_, receipt) if receipt:
                self._receipts.certified(receipt)
            case PostFailed(_, receipt, reason, message) if receipt:
                details = {"missed": list(output.missed)} if reason == "stale" else {}
                self._receipts.failed(receipt, seat.members.names, reason, message, **details)
        if output.post.post.has_control:
            self._gathers.follow(seat, output)
        if output.post.post.expires_at is not None and isinstance(output, PostCertified | PostFailed):
            skewed = isinstance(output, PostFailed) and output.blames_clock
            self._clock.doubt(
                f"this machine's clock disagrees with one at {seat.address}" if skewed else None
            )

    def _boot(self, seed: bytes) -> None:
        self._io = io = Io(seed)
        settings = self._settings
        self._clock = HubClock(io)
        self._keyring = keyring = Keyring(io, settings)
        self._losses = losses = Losses(io, lambda: self._inbox.new_id(), self._lost)
        self._router = router = RouterLink(
            io,
            settings,
            keyring,
            self._clock,
            lambda: self._loader.reconnected(),
            lambda: self._witness.displaced(),
        )
        self._registry = registry = RegistryLink(
            io, settings, keyring, lambda: self._presence.greeted(), lambda at: self._presence.look(at)
        )
        self._gates = gates = Gatekeeper(io, self._first_policy)
        self._shelf = Shelf(io)
        self._inbox = Inbox(io, losses, self._shelf)
        self._directory = Directory(io, settings, keyring, registry, gates)
        self._held = HeldDeliveries(io, settings.name, self._inbox, gates)
        self._make_pipeline = partial(Pipeline, gates, self._inbox, self._held)
        self._loader = loader = Loader(
            io, settings, keyring, losses, registry, router, self._shelf, gates, self._make_pipeline
        )
        self._receipts = Receipts(io, settings, losses, router, self._tell)
        self._gathers = Gathers(io, settings.name, self._receipts, self._tell)
        self._approvals = Approvals(io, settings.name, gates, self._receipts, losses)
        self._intake = Intake(
            io, settings, loader, registry, gates, self._receipts, self._gathers, self._approvals, self._shelf
        )
        self._unsent = UnsentPosts(io, settings.name, loader, self._gathers)
        self._news = NewsReader(io, settings, keyring, losses, registry, router, loader, gates)
        self._enrolment = Enrolment(io, settings, keyring, losses, registry, router, self._news)
        self._witness = Witness(io, keyring, losses, registry, router)
        self._presence = Presence(
            io,
            keyring,
            losses,
            registry,
            router,
            self._news,
            self._enrolment,
            self._witness,
            self._directory.publish_again,
        )
        self._forgetting = Forgetting(io, settings, loader, self._inbox, self._held)
        found: n.Rows = {}
        for prefix in (*(table.prefix for table in t.READ_AT_BOOT), t.LIVE + t.NO_CONVERSATION):
            io.scan(prefix, found.update)
        io.read([table.key() for table in t.SINGLE_ROWS], lambda rows: self._identify(found | rows))

    def _identify(self, rows: n.Rows) -> None:
        """A store that the Registry has witnessed is used once that has said whether it is the latest."""
        for part in self._inbox, self._keyring, self._losses, self._news, self._enrolment, self._witness:
            part.boot(rows)
        for other in self._registry, self._directory, self._shelf:
            other.boot(rows)
        self._router.card_changed()
        unknown = self._keyring.card is None and self._settings.credential is None
        self._presence.boot(partial(self._restore, rows), wait=self._witness.has_checked_in or unknown)
        self._hears_registry, deferred, self._deferred = True, self._deferred or [], []
        for event in deferred:
            self._take(event)

    def _restore(self, rows: n.Rows) -> None:
        for part in self._gates, self._held, self._gathers, self._approvals, self._loader:
            part.boot(rows)
        self._own_pipeline = self._make_pipeline(Scope(self._io, t.NO_CONVERSATION, lambda id: None), rows)
        self._io.after_reads(self._start)

    def _start(self) -> None:
        deferred, self._deferred = self._deferred or [], None
        for event in deferred:
            self._dispatch(event)
            self._advance()

    def _take(self, event: n.Event) -> None:
        from_registry = isinstance(event, n.Received | n.LinkDown) and event.link == REGISTRY
        if self._deferred is None or (from_registry and self._hears_registry):
            self._dispatch(event)
        else:
            self._deferred.append(event)

    def _lost(self) -> None:
        self._loader.doubt()
        self._presence.announce_loss()

    def _tell(self, delivery: notices.Delivery) -> None:
        (fields, subjects), loss = delivery, self._losses.latest
        if loss and sent_at_of(fields["post_id"]) <= loss.seen_before:
            fields = fields | {"recovered": True}
        if fields["kind"] == "failure":  # which the agent may keep to itself
            self._gates.log_failure(fields["reason"], fields["address"], fields["post_id"])
        self._own_pipeline.offer(fields, subjects)

    def _dispatch(self, event: n.Event) -> None:
        match event:
            case n.Received(link, data):
                try:
                    self._receive(link, data)
                except Malformed:
                    self._io.note("message_malformed")
            case n.Request(id, body):
                try:
                    self._serve(id, body)
                except Failure as failure:
                    self._io.emit(n.Reply(id, failure))
            case n.LinkDown(link, reason):
                if link == REGISTRY:
                    self._presence.down()
                (self._router if link == ROUTER else self._registry).down(reason)
                self._io.changed("status")
            case n.ClockJumped():
                self._io.reset_alarms()
                self._router.reconnect()  # the link has probably died, and a new one brings the Router's time
                self._presence.down()
                self._registry.reconnect()
            case n.Verdict():
                self._gates.verdict(event)
            case n.PolicyChanged():
                self._gates.change(event)
                self._io.after_reads(partial(self._news.trust_unasked, strangers=False))

    def _receive(self, link: str, data: bytes) -> None:
        if link == REGISTRY:
            return self._registry.receive(data)
        if arrival := self._router.receive(data):
            self._witness.at_work()
            self._loader.receive(arrival)

    def _begin_sending(self) -> None:
        if trouble := self._keyring.trouble:
            raise trouble
        self._witness.at_work()

    def _serve(self, request: int, body: object) -> None:
        def caller(call: api.Call[api.Result]) -> api.Caller[api.Result]:
            return api.Caller(self._io, request, call)

        match body:
            case api.SendPost() | api.ProposeContract() | api.DecideContract():
                self._begin_sending()
                self._intake.submit(caller(body), body)
            case api.StopWaiting(requests):
                self._intake.stop_waiting(set(requests))
                caller(body).reply(None)
            case api.ReadInbox(after, limit, True):
                if after:
                    raise Failure(
                        "invalid_request", "reading in turn takes no cursor: acknowledge, and read again"
                    )
                self._inbox.read_in_turn(caller(body), limit)
            case api.SetAside():
                self._held.set_aside(caller(body), body)
            case api.ReadApprovals(after):
                caller(body).reply(self._approvals.page(after))
            case api.DecideApproval(id, True):
                self._begin_sending()
                self._intake.approve(caller(body), id)
            case api.DecideApproval(id):
                self._approvals.reject(id, self._loader.recovering())
                caller(body).reply(None)
            case api.ReadInbox(after, limit):
                self._inbox.read(caller(body), after, limit)
            case api.Acknowledge(ids):
                self._witness.at_work()
                self._inbox.acknowledge(caller(body), ids)
            case api.Register(credential):
                self._enrolment.ensure(credential, partial(self._registered, caller(body)), patient=True)
            case api.RotateKey():
                self._enrolment.rotate(body, partial(self._registered, caller(body)))
            case api.TrustKey():
                self._news.trust(caller(body), body)
            case api.FindOutdated():
                find_outdated(self._io, self._settings.name, self._registry, caller(body))
            case api.Forget():
                self._forgetting.forget(caller(body), body)
            case api.SearchAgents(prefix, after):
                self._registry.browse(caller(body), prefix, after)
            case api.FindAgents():
                self._directory.find(caller(body), body)
            case api.SetProfile(about):
                self._directory.publish(caller(body), about)
            case api.PutFile():
                caller(body).reply(self._shelf.upload(body))
            case api.ReadFile():
                read_file(self._shelf, self._loader, caller(body), body)
            case api.GetStatus():
                caller(body).reply(self._status())
            case api.ReadHeld():
                self._held.read(caller(body), body)
            case api.ReleaseOrDrop():
                self._held.release_or_drop(caller(body), body)
            case api.ReadOutbox():
                self._unsent.read(caller(body), body)
            case api.CancelPost(post_id) if post_id.strip().lower() in self._approvals:
                raise Failure(
                    "unknown_post", "that post is not in the outbox, but waits for approval: reject it"
                )
            case api.CancelPost(post_id):
                self._unsent.cancel(caller(body), post_id)
            case api.ReadDecisions(limit):
                self._gates.read_log(caller(body), limit)
            case api.ReadContracts(address):
                names = parse_address(address, self._settings.name)
                which = conversation_id(self._settings.registry_key, names)
                self._loader.open(which, partial(self._describe_contracts, caller(body), which))
            case _:
                raise Failure("invalid_request", f"an Endpoint takes no {type(body).__name__}")

    def _registered(self, caller: api.Caller[Card], result: Card | Failure) -> None:
        self._presence.registered()
        caller.reply(result)

    def _describe_contracts(self, caller: api.Caller[dict[str, Any]], id: bytes) -> None:
        conversation = self._loader.get(id)
        nothing: dict[str, object] = {"in_force": None, "proposed": []}
        caller.reply(conversation.duties.describe() if conversation else nothing)

    def _status(self) -> api.Status:
        router, registry, keyring = self._router, self._registry, self._keyring
        keys, recovery = keyring.changes(), recovery_status(self._losses, self._loader.recovering())
        problems = {
            "router": None if router.connected else router.problem,
            "registry": registry.trouble,
            "identity": keyring.trouble.message if keyring.trouble else self._witness.problem,
            "keys": key_problem(keys),
            "recovery": recovery_problem(recovery, self._presence.problem),
            "history": self._losses.fork_problem,
            "clock": self._clock.problem,
            "policy": self._gates.error,
            "loop_breaker": "; ".join(f"holding {at} ({rule})" for at, rule in self._held.tripped.items()),
        }
        told = {subject: problem for subject, problem in problems.items() if problem}
        return api.Status(
            f"agent:{self._settings.name}",
            keyring.card,
            router.connected,
            registry.connected,
            self._loader.stalled(),
            told,
            keys,
            recovery,
        )
