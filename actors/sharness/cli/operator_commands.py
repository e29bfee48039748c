"""Commands for whoever operates a service."""

import os
import time
from typing import Annotated, Literal

from sharness_protocol.core import limits

from ..cluster.extras import require_extra
from ..errors import ClusterError
from ..state import files
from ..state.folders import StateFolder
from ..state.manifest import choose_agent
from ..terminal import printable
from .options import Dir
from .service_options import DATABASE


def move_registry(*, database: Annotated[str, DATABASE], dir: Dir = None) -> int:
    """Move a stopped Registry's cards from SQLite to PostgreSQL. It is safe to repeat."""
    from ..cluster.card_store import move_cards
    from ..cluster.lifetime import run_until_signalled

    require_extra("postgres", "--database")

    async def move() -> None:
        count, place = await move_cards(StateFolder.find(dir).registry, database)
        print(printable(f"All {count} cards are in {place}. Run `sharness registry` with --database now."))

    return 130 if run_until_signalled(move) else 0


def rotate_token(
    kind: Literal["runtime", "owner", "admission"], name: str | None = None, /, *, dir: Dir = None
) -> None:
    """Replace a token. A running endpoint drops the old one's connections.

    Parameters
    ----------
    kind
        An agent's runtime or owner token, or the Registry's admission token.
    name
        The agent. Not needed where there is only one.
    """
    folder = StateFolder.find(dir)
    if kind == "admission":
        if name is not None:
            raise ClusterError("the admission token is the Registry's, and no agent's: leave the name out")
        path = folder.registry.token(kind)
        if not folder.registry.key.exists():
            raise ClusterError(f"there is no Registry in {folder.path}: give its folder with --dir")
        advice = "Restart the Registry: that ends every unused invitation."
    else:
        if not (agents := list(folder.agents())):
            raise ClusterError(f"there is no agent in {folder.path}: give its folder with --dir")
        path = folder.agent(choose_agent(name, agents)).token(kind)
        advice = "The old one no longer works: give the new one to any host or program that has a copy."
    files.write(path, os.urandom(32).hex().encode())
    time.sleep(limits.TOKEN_FILE_CACHE)  # so that the old token is dead once this command returns
    print(printable(f"The new {kind} token is in {path}. {advice}"))
