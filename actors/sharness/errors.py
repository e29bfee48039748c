"""What can go wrong, as a program sees it."""

from collections.abc import Callable, Mapping
from typing import Any

_HOW_TO_START = "`sharness up`, or `sharnessd` if it joined a network"
ENDPOINT_IS_DOWN = f"your endpoint is down: your owner starts it with {_HOW_TO_START}"


class ClusterError(Exception):
    """Something that the user can put right. The message is one line: the cause, and the fix."""


class EndpointError(Exception):
    """A stable `reason`, a `message` for people, and JSON `details`. New reasons may appear."""

    def __init__(self, reason: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        self.reason, self.message, self.details = reason, message, dict(details or {})
        super().__init__(reason, message, self.details)

    def __str__(self) -> str:
        return self.message


class ConnectError(EndpointError):
    """The endpoint is `unavailable`, the token is `unauthorized`, or the URL is an `invalid_url`."""


class SendError(EndpointError):
    """A send did not finish. It posted nothing, unless the reason is `pending` or `interrupted`."""

    @property
    def post_id(self) -> str | None:
        return self.details.get("post_id")

    @property
    def operation_id(self) -> str | None:
        return self.details.get("operation_id")

    @property
    def waiting_for(self) -> list[str]:
        return list(self.details.get("waiting_for", ()))

    @property
    def missed(self) -> list[str]:
        """The ids of the posts that made this one `stale`."""
        return list(self.details.get("missed", ()))


class Superseded(Exception):
    """A newer subscription now gets this agent's deliveries."""

    def __init__(self, message: str = "another reader has subscribed to this agent's deliveries") -> None:
        super().__init__(message)


class SetAside(Exception):
    """Raised by a handler, with a reason, to have `serve` leave its delivery to the owner."""


def must_trust(agent: str) -> str:
    return f"each peer's owner must run `sharness trust {agent.removeprefix('agent:')}`"


def not_running(url: str) -> ConnectError:
    return ConnectError("unavailable", f"no endpoint answers at {url}: start it with {_HOW_TO_START}")


def refused(url: str, status: int) -> ConnectError:
    """Explain an HTTP status."""
    if status == 401:
        return ConnectError("unauthorized", f"{url} refuses this token: read it again from its token file")
    if status >= 500:
        return ConnectError("unavailable", f"{url} is too busy (HTTP {status}): try again shortly")
    return ConnectError("invalid_url", f"{url} answers HTTP {status}: take the URL from cluster.json")


Token = str | Callable[[], str]
"""A function is called for each new connection, so that a rotated token is picked up."""


def bearer(token: Token) -> str:
    """The Authorization header for a token, as read from its file or pasted."""
    token = (token() if callable(token) else token).strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConnectError("unauthorized", "that is not a token: pass the contents of the token file")
    return f"Bearer {token}"
