"""One life of an endpoint: its actor and its attach server, which start and fail together."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import GetStatus, Register, Status
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER
from sharness_protocol.identity.cards import Card

from ..attach.server import serve_attach
from ..attach.tokens import Tokens
from ..attention.notice_source import NoticeSource
from ..attention.notifier import Notifier, telling_of_damage
from ..errors import ClusterError
from ..history.gated_export import GatedExporter
from ..keeping.repairing import mend
from ..monitoring.monitor import Probe, Reading
from ..policy_io.live import LivePolicy
from ..runtime.actor import Actor
from ..runtime.recording_format import EndpointRecipe
from ..runtime.sqlite import DamagedStore, SqliteDisk
from ..runtime.websocket import WebsocketNetwork
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, NetworkSettings
from ..state.later_keys import all_secrets
from .lifetime import exclusive
from .listening import binding, trust

_POLL = 0.02


async def run_endpoint(
    folder: ActorFolder, probe: Probe, *, connected: bool, task_status: trio.TaskStatus[int]
) -> None:
    """Reports its port once agents can attach and, if `connected`, once it has its card and the Router."""
    started = trio.Event()

    def ready(port: int) -> None:
        started.set()
        task_status.started(port)

    try:
        await _live(folder, probe, connected, ready)
    except* DamagedStore:
        if started.is_set():
            raise
        # A large store's damage is met only in use. Failing to start would stop the whole cluster.
        await _live(folder, probe, connected, ready)


async def _live(folder: ActorFolder, probe: Probe, connected: bool, ready: Callable[[int], None]) -> None:
    settings = files.load(folder.settings, EndpointSettings)
    tokens = _TokenFiles(folder).current
    live = LivePolicy(folder.policy)
    exporter = GatedExporter(
        settings.name, settings.principal, bytes.fromhex(settings.registry_key), folder.store, live
    )
    async with (
        telling_of_damage(settings.name, folder),
        open_endpoint(folder, settings, live, probe) as (actor, disk),
        trio.open_nursery() as nursery,
    ):
        probe.inspect = partial(_inspect, actor)
        notices = NoticeSource(actor, exporter, folder)
        if recorder := actor.recorder:
            recorder.on_stop = partial(notices.report, "recording")
            recorder.on_stop(recorder.problem)
        nursery.start_soon(Notifier(settings.name, folder).run, notices, live)
        attach = partial(
            serve_attach,
            actor,
            name=settings.name,
            store=folder.store,
            search_index=folder.search_index,
            exporter=exporter,
            notices=notices,
            scrub=disk.scrub,
            tokens=tokens,
            port=settings.port,
        )
        with binding(f"127.0.0.1:{settings.port}", f'change "port" in {folder.settings}'):
            port = await nursery.start(attach)
        if connected:
            await _connect(actor, settings.name)
        ready(port)


async def _connect(actor: Actor, name: str) -> None:
    """One whose key is retired never will. It runs even so, for its owner and for the rest of the cluster."""
    try:
        await register(actor, name, limits.START_TIMEOUT)
    except ClusterError:
        if "identity" not in (await actor.call(GetStatus())).problems:
            raise
    while (
        not (status := await actor.call(GetStatus())).router_connected and "identity" not in status.problems
    ):
        await trio.sleep(_POLL)


@asynccontextmanager
async def open_endpoint(
    folder: ActorFolder,
    settings: NetworkSettings,
    live: LivePolicy,
    probe: Probe | None = None,
) -> AsyncIterator[tuple[Actor, SqliteDisk]]:
    """The endpoint's actor and its store alone, running for the length of the block."""
    secrets = all_secrets(folder)
    name, registry_key = settings.name, bytes.fromhex(settings.registry_key)
    probe = probe or Probe(name)
    network = WebsocketNetwork(trust=trust(settings.ca))
    links = {ROUTER: settings.router_urls, REGISTRY: settings.registry_urls}
    async with exclusive(folder.path):
        await trio.to_thread.run_sync(mend, folder)
        with SqliteDisk(folder.store) as disk:
            async with trio.open_nursery() as nursery:
                await nursery.start(live.run)
                recipe = EndpointRecipe(
                    name, settings.principal, secrets, registry_key, settings.credential, live.policy
                )
                actor = Actor(
                    recipe.make(),
                    network=network,
                    disk=disk,
                    dial=links,
                    screen=live.screen,
                    on_note=probe.note,
                    recorder=probe.recorder(folder.recordings, f"agent.{name}", recipe),
                )
                live.on_change = actor.tell
                await nursery.start(actor.run)
                nursery.start_soon(disk.tend)
                yield actor, disk
                nursery.cancel_scope.cancel()


async def register(actor: Actor, name: str, patience: float) -> Card:
    """The endpoint's card, once it has one, waiting up to `patience` for a Registry that is out of reach."""
    with trio.move_on_after(patience):
        while True:
            try:
                return await actor.call(Register())
            except Failure as failure:
                if failure.reason != "unavailable":
                    raise ClusterError(f"cannot register {name}: {failure.message}") from None
            await trio.sleep(_POLL)
    status: Status = await actor.call(GetStatus())
    why = status.problems.get(REGISTRY, "the Registry does not answer")
    fix = (
        "the Registry's certificate and CA" if "certificate" in why else "that the Registry is running there"
    )
    raise ClusterError(f"cannot register {name} ({why}): check {fix}, and retry")


async def _inspect(actor: Actor) -> Reading:
    status: Status = await actor.call(GetStatus())
    problem = None if status.router_connected else f"no link to a Router ({status.problems.get(ROUTER)})"
    return Reading(problem, {"outbox_posts": sum(each.posts for each in status.outbox)})


class _TokenFiles:
    """The tokens on disk. Every frame asks for them, so they are read again only now and then."""

    def __init__(self, folder: ActorFolder) -> None:
        self._paths = folder.token("runtime"), folder.token("owner")
        self._tokens = Tokens(*map(files.read_secret, self._paths))
        self._read_at = time.monotonic()

    def current(self) -> Tokens:
        if time.monotonic() - self._read_at > limits.TOKEN_FILE_CACHE:
            self._tokens, self._read_at = Tokens(*map(_token_or_none, self._paths)), time.monotonic()
        return self._tokens


def _token_or_none(path: Path) -> str:
    try:
        return files.read_text(path)
    except ClusterError:
        return ""  # which admits nobody: deleting a token's file revokes it
