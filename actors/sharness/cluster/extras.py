"""Optional dependencies, and what to say when one is missing."""

from importlib.util import find_spec

from ..errors import ClusterError

_MODULES = {"a2a": "a2a", "redis": "coredis", "postgres": "psycopg", "metrics": "prometheus_client"}


def require_extra(extra: str, option: str) -> None:
    if find_spec(_MODULES[extra]) is None:
        raise ClusterError(f"{option} needs {_MODULES[extra]}: install sharness with its [{extra}] extra")
