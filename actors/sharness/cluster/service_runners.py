"""One life of a Registry, and one of a Router. Each reports its URL once it listens."""

from functools import partial

import trio

from sharness_protocol.communication.router import FEED
from sharness_protocol.core import limits
from sharness_protocol.core.node import Read

from ..monitoring.monitor import Probe, Reading
from ..runtime.actor import Actor
from ..runtime.ports import Disk, Network
from ..runtime.recording_format import RegistryRecipe, RouterRecipe
from ..runtime.sqlite import SqliteDisk
from ..runtime.websocket import WebsocketNetwork
from ..state import files
from ..state.folders import ActorFolder, Published
from .card_store import open_cards
from .lifetime import exclusive
from .listening import Listener, binding
from .store_care import require_cards, restore_advised


async def run_registry(
    folder: ActorFolder,
    at: Listener,
    probe: Probe,
    *,
    database: str | None = None,
    task_status: trio.TaskStatus[str],
) -> None:
    secret = folder.secret()  # first, so that nothing is made anew where a folder was moved away
    if database is None:
        require_cards(folder)
    with restore_advised():
        async with exclusive(folder.path), open_cards(folder, database) as disk, trio.open_nursery() as tasks:
            tasks.start_soon(disk.tend if isinstance(disk, SqliteDisk) else partial(_watch, disk))
            recipe = RegistryRecipe(
                secret, files.read_secret(folder.token("admission")), database is not None
            )
            network = WebsocketNetwork(identity=at.identity)
            actor = Actor(
                recipe.make(),
                network=network,
                disk=disk,
                listen=at.address,
                on_note=probe.note,
                recorder=probe.recorder(folder.recordings, "registry", recipe),
            )
            await _serve(actor, folder, at, task_status)


async def _watch(disk: Disk) -> None:
    """Fail with the database. Kept from requests by its health check, a Registry would never notice."""
    while True:
        await trio.sleep(limits.HEALTH_TIMEOUT)
        await disk.run([Read(0, [b""])])


async def run_router(
    folder: ActorFolder,
    at: Listener,
    registry_key: bytes,
    probe: Probe,
    *,
    feed: str | None = None,
    task_status: trio.TaskStatus[str],
) -> None:
    network: Network = WebsocketNetwork(identity=at.identity)
    if feed is not None:
        from ..backends.redis import RedisNetwork

        network = redis = RedisNetwork(network)

        async def inspect() -> Reading:
            return Reading(redis.problem)

        probe.inspect = inspect
    recipe, links = RouterRecipe(registry_key, bool(feed)), {FEED: [feed]} if feed else None
    async with exclusive(folder.path):
        actor = Actor(
            recipe.make(),
            network=network,
            listen=at.address,
            dial=links,
            on_note=probe.note,
            recorder=probe.recorder(folder.recordings, "router", recipe),
        )
        await _serve(actor, folder, at, task_status)


async def _serve(actor: Actor, folder: ActorFolder, at: Listener, task_status: trio.TaskStatus[str]) -> None:
    async with trio.open_nursery() as nursery:
        with binding(at.address, at.remedy):
            url = await nursery.start(actor.run)
        files.save(folder.published, Published(url=url))
        task_status.started(url)
