"""The options that every long-running service shares."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from sharness_protocol.core import limits

from ..cluster.extras import require_extra
from ..errors import ClusterError
from ..json_logs import FORMAT_VARIABLE
from .options import MaxRestarts

if TYPE_CHECKING:
    from ..monitoring.monitor import Monitor

LogFormat = Annotated[
    Literal["text", "json"], Parameter(help="How to log to standard error.", env_var=FORMAT_VARIABLE)
]
Record = Annotated[
    bool, Parameter(help="Write each actor's Events to recordings/, for `sharness-sim replay`.")
]
DATABASE = Parameter(help="A postgresql:// URL, for the Registry's cards.", env_var="SHARNESS_DATABASE")


@Parameter(name="*", group="Operations")
@dataclass(frozen=True)
class Operations:
    allow_plaintext: Annotated[bool, Parameter(help="Listen beyond loopback without TLS.")] = False
    max_restarts: MaxRestarts = limits.RESTARTS
    monitor: Annotated[str | None, Parameter(help="HOST:PORT at which to serve /livez and /readyz.")] = None
    metrics: Annotated[bool, Parameter(help="Serve Prometheus's /metrics there too.")] = False
    log_format: LogFormat = "text"
    record: Record = False

    def check(self) -> None:
        from ..cluster.listening import listener

        if self.monitor is not None:
            advice = "the monitoring port has none, so add --allow-plaintext if its network is private"
            listener(self.monitor, None, None, allow_plaintext=self.allow_plaintext, advice=advice)
        elif self.metrics:
            raise ClusterError("--metrics needs a port to serve them at: add --monitor HOST:PORT")
        if self.metrics:
            require_extra("metrics", "--metrics")

    def run(self, main: Callable[["Monitor"], Awaitable[None]]) -> None:
        """Run `main` as this process's whole job, until a signal stops it."""
        import trio

        from ..cluster.lifetime import run_until_signalled
        from ..cluster.listening import binding
        from ..monitoring.monitor import Monitor

        monitor = Monitor()
        monitor.record = self.record
        if self.metrics:
            from ..monitoring.metrics import Metrics

            monitor.metrics = Metrics()

        async def run() -> None:
            async with trio.open_nursery() as nursery:
                if self.monitor is not None:
                    from ..monitoring.routes import serve_monitor

                    with binding(self.monitor, "choose another with --monitor"):
                        url = await nursery.start(serve_monitor, monitor, self.monitor.strip())
                    print(f"Monitoring at {url}", flush=True)
                await main(monitor)
                nursery.cancel_scope.cancel()

        os.environ[FORMAT_VARIABLE] = self.log_format
        run_until_signalled(run)


UNOBSERVED = Operations()
