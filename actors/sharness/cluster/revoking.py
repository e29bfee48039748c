"""The operator's order to end a name's key, given to the running Registry as any endpoint would reach it."""

import time

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.admission import make_invitation

from ..errors import ClusterError
from ..runtime.ports import Connection, LinkClosed
from ..runtime.websocket import WebsocketNetwork
from ..state import files
from ..state.folders import ActorFolder
from .lifetime import ungrouped
from .listening import trust
from .provision import registry_key


async def revoke(registry: ActorFolder, name: str, url: str, ca: str | None) -> None:
    """Repeating it is harmless."""
    token = files.read_secret(registry.token("admission"))
    order = make_invitation(token, name, "", int(time.time()) + limits.REVOCATION_LIFETIME, "revocation")
    try:
        with trio.fail_after(limits.JOIN_TIMEOUT), ungrouped():
            async with WebsocketNetwork(trust=trust(ca)).connect(url) as link:
                greeting = await _hear(link)
                if not isinstance(greeting, w.Greeting) or greeting.registry_key != registry_key(registry):
                    raise ClusterError(f"{url} is not the Registry of {registry.path}: give --registry-url")
                # The first release would close the link on the order, and say nothing.
                await link.send([encode(w.Browse(1, w.WHAT_ELSE, ""))])
                if not isinstance(await _hear(link), w.Abilities):
                    raise ClusterError(
                        f"the Registry at {url} cannot revoke a key: upgrade it, and restart it"
                    )
                await link.send([encode(w.Revoke(2, name, order))])
                answer = await _hear(link)
    except Malformed:
        raise ClusterError(f"{url} does not answer as a Registry does: give --registry-url") from None
    except (LinkClosed, trio.TooSlowError) as error:
        raise ClusterError(
            f"the Registry at {url} did not answer ({str(error) or 'timed out'}): "
            "check that it is running, or give --registry-url and --ca, and try again"
        ) from None
    if isinstance(answer, w.Denied):
        rotated = answer.reason == "not_admitted"
        fix = "restart it, if its admission token has changed" if rotated else "check the name"
        raise ClusterError(f"the Registry revoked nothing ({answer.message}): {fix}")


async def _hear(link: Connection) -> object:
    """It says nothing unasked on such a link, so each frame holds one message."""
    while not (messages := await link.receive()):
        pass
    return w.FROM_REGISTRY.decode(messages[0])
