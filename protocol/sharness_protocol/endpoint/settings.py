"""Who an Endpoint is, and which network it belongs to."""

from msgspec import Struct

from ..identity.keys import Keys

ROUTER = "router"
REGISTRY = "registry"
"""The names of an Endpoint's two links."""


class Settings(Struct, frozen=True):
    name: str
    principal: str
    keys: Keys
    registry_key: bytes
    credential: str | None = None
    """An invitation or the admission token. With one, an Endpoint that has no card registers by itself."""
    later_keys: tuple[Keys, ...] = ()
    """Those made since the first, oldest first. It uses whichever the Registry has given its name to."""
