"""Where everything lives in a state folder, and the settings files in it."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ..errors import ClusterError
from . import files

Port = Annotated[int, Meta(ge=1, le=65535)]
HexKey = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Urls = Annotated[tuple[Annotated[str, Meta(pattern=r"\Awss?://[!-~]+\Z")], ...], Meta(min_length=1)]


class NetworkSettings(files.Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Who an agent is on a network, and how it gets there. An invitation holds just this."""

    name: str
    principal: str
    credential: str
    registry_key: HexKey
    registry_urls: Urls
    router_urls: Urls
    ca: str | None = None
    """PEM certificates to trust in place of the system's."""


class EndpointSettings(NetworkSettings, frozen=True, kw_only=True):
    port: Port
    joined: bool = False
    """Whether the network is someone else's, rather than the one that `up` runs in this folder."""


class ServiceSettings(files.Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where `up` runs its Registry or its Router."""

    port: Port


class Published(files.Versioned, frozen=True, kw_only=True):
    """Where a Registry or Router last listened, for `invite`."""

    url: str


class ActorFolder:
    """The files of one actor. Each kind of actor uses some of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.json"
        self.published = path / "published.json"
        self.key = path / "private.key"
        self.later_keys = path / "later-keys.json"
        self.store = path / "store.db"
        self.policy = path / "policy.toml"
        self.notices = path / "notices.json"
        self.search_index = path / "search.db"
        self.a2a_journal = path / "a2a.db"
        self.journals = self.a2a_journal, path / "serve.db"
        """The SQLite files that `serve` and the gateway write, each from its own process."""
        self.recordings = (path.parent if path.parent.name == "agents" else path).parent / "recordings"
        """The state folder's, which all its actors share."""
        self.database = path / "database.json"
        """Present if a Registry's cards are in PostgreSQL."""
        self.set_aside = path / "set-aside"
        """What repairs and restores have replaced. Nothing reads it."""
        self.repair_space = path / ".repairing"
        self.erasing = path / "erasing"
        """Present while the bytes of forgotten posts may be left in the folder."""
        self.restart_request = path / "restart"

    def token(self, kind: str) -> Path:
        """`runtime` or `owner` for an endpoint, and `admission` for a Registry."""
        return self.path / f"{kind}.token"

    def create(self, *tokens: str) -> None:
        """Make the key and these tokens, where they are missing."""
        if self.store.exists() and not self.key.exists():
            raise ClusterError(f"{self.key} is missing, and the store beside it needs that key: restore it")
        for path in (self.key, *map(self.token, tokens)):
            files.create_secret(path)

    def secret(self) -> bytes:
        if (secret := files.parse_key(files.read_text(self.key))) is None:
            raise ClusterError(f"{self.key} is not 64 hex digits: restore it from a backup")
        return secret


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "cluster.json"
        self.backup_space, self.restore_space = path / ".backing-up", path / ".restoring"
        self.registry = ActorFolder(path / "registry")
        self.router = ActorFolder(path / "router")

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None = None) -> "StateFolder":
        """`given`, else `$SHARNESS_DIR`, else the user's state folder."""
        path = given or os.environ.get("SHARNESS_DIR")
        if not path:
            from platformdirs import user_state_dir

            path = user_state_dir("sharness")
        return cls(Path(os.path.expanduser(path)).resolve())

    def agent(self, name: str) -> ActorFolder:
        return ActorFolder(self.path / "agents" / name)

    def actor(self, actor: str) -> ActorFolder:
        """The folder of `registry`, `router` or `agent:NAME`."""
        kind, _, name = actor.partition(":")
        return self.agent(name) if name else ActorFolder(self.path / kind)

    def replaced(self) -> list["StateFolder"]:
        """Where a restore has old folders on their way to `set-aside/`. A killed one leaves them there."""
        return [StateFolder(path) for path in sorted(self.path.glob(".replaced-*"))]

    def agent_names(self) -> list[str]:
        """Every agent that was set up here. Its settings are the last file that it is given."""
        return sorted(path.parent.name for path in self.path.glob("agents/*/settings.json"))

    def agents(self) -> dict[str, EndpointSettings]:
        return {name: files.load(self.agent(name).settings, EndpointSettings) for name in self.agent_names()}
