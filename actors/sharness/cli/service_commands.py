"""`sharness registry` and `sharness router`: the two services of a network that spans machines."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..cluster.extras import require_extra
from ..errors import ClusterError
from ..state import files
from ..state.folders import StateFolder
from ..terminal import printable
from .options import Dir
from .service_options import DATABASE, UNOBSERVED, Operations

Listen = Annotated[str, Parameter(help="HOST:PORT to listen at.")]
TlsCert = Annotated[Path | None, Parameter(help="Serve wss:// with this PEM certificate chain.")]
TlsKey = Annotated[Path | None, Parameter(help="The certificate's PEM key, unless it is in the same file.")]
Feed = Annotated[
    str | None,
    Parameter(help="A redis:// URL, to share one order with other Routers.", env_var="SHARNESS_FEED"),
]


def registry(
    *,
    dir: Dir = None,
    listen: Listen = "127.0.0.1:7470",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    database: Annotated[str | None, DATABASE] = None,
    operations: Operations = UNOBSERVED,
) -> None:
    """Run a Registry, until interrupted. The first run makes the network's key."""
    from ..cluster.listening import listener
    from ..cluster.provision import registry_key
    from ..cluster.service_runners import run_registry

    at = listener(listen, tls_cert, tls_key, allow_plaintext=operations.allow_plaintext)
    operations.check()
    if database is not None:
        require_extra("postgres", "--database")
    folder = StateFolder.find(dir).registry
    is_new = not folder.key.exists()
    folder.create("admission")
    if is_new:
        print(
            f"Made a new network, with a new key in {printable(str(folder.key))}. If you have one already, "
            "stop, and give its folder with --dir or restore its backup into an empty one.",
            flush=True,
        )
    life = partial(run_registry, folder, at, database=database)
    _serve("Registry", life, registry_key(folder), operations)


def router(
    *,
    dir: Dir = None,
    registry_key: str | None = None,
    listen: Listen = "127.0.0.1:7471",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    feed: Feed = None,
    operations: Operations = UNOBSERVED,
) -> None:
    """Run a Router, until interrupted.

    Parameters
    ----------
    registry_key
        The key that `sharness registry` prints. Default: that of the Registry in this folder.
    """
    from ..cluster import provision
    from ..cluster.listening import listener
    from ..cluster.service_runners import run_router

    at = listener(listen, tls_cert, tls_key, allow_plaintext=operations.allow_plaintext)
    operations.check()
    if feed is not None:
        _check_feed(feed)
    folder = StateFolder.find(dir)
    if registry_key is None:
        if not folder.registry.key.exists():
            raise ClusterError(f"there is no Registry in {folder.path}: give its key with --registry-key")
        registry_key = provision.registry_key(folder.registry).hex()
    if (key := files.parse_key(registry_key)) is None:
        raise ClusterError(
            "--registry-key is not 64 hex digits: copy the key that `sharness registry` prints"
        )
    _serve("Router", partial(run_router, folder.router, at, key, feed=feed), key, operations)


def _check_feed(url: str) -> None:
    require_extra("redis", "--feed")
    from ..backends.redis import RedisAddress

    try:
        RedisAddress.parse(url)
    except ValueError as error:
        raise ClusterError(f"--feed is not a Redis URL: {error}") from None


def _serve(
    title: str, life: Callable[..., Awaitable[None]], registry_key: bytes, operations: Operations
) -> None:
    import trio

    from ..monitoring.monitor import Monitor
    from ..runtime.supervisor import Supervised

    async def run(monitor: Monitor) -> None:
        probe = monitor.probe(title.lower())
        restarts = operations.max_restarts
        service = Supervised(title, partial(life, probe), on_change=probe.changed, max_restarts=restarts)
        async with trio.open_nursery() as nursery:
            url = await nursery.start(service.run)
            print(f"The {title} is listening at {url}\nRegistry key: {registry_key.hex()}", flush=True)
        raise ClusterError(f"the {title} keeps failing: {service.error}")

    operations.run(run)
