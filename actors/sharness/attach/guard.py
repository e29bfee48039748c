"""Who gets in, and for how long. Every route uses these same checks."""

import re
from collections.abc import Callable, Iterable
from http import HTTPStatus

import trio

from sharness_protocol.core import limits

from ..serving.http import Asgi, Send, respond
from ..tools.toolkit import Role
from .tokens import Tokens

# Any port will do, so that a tunnel works. DNS rebinding needs a foreign name.
_LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?"
LOOPBACK_HOST = re.compile(_LOOPBACK, re.IGNORECASE | re.ASCII)
_ORIGIN = re.compile(f"https?://{_LOOPBACK}", re.IGNORECASE | re.ASCII)


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status, self.text = status, text + "\n"
        self.headers = {"WWW-Authenticate": "Bearer"} if status is HTTPStatus.UNAUTHORIZED else {}

    async def answer(self, scope: Asgi, send: Send) -> None:
        await respond(scope, send, self.status, "text/plain", self.text.encode(), **self.headers)


def not_found() -> Refusal:
    return Refusal(
        HTTPStatus.NOT_FOUND, "This endpoint serves a websocket at /ws, MCP at /mcp, /tools/NAME and /files."
    )


class Pass:
    """One admitted request or connection."""

    def __init__(self, tokens: Callable[[], Tokens], token: str, role: Role) -> None:
        self._tokens, self._token, self.role = tokens, token, role

    def valid(self) -> bool:
        return self._tokens().role(self._token) == self.role

    async def revoked(self) -> None:
        """Return once the token has been rotated out."""
        while True:
            await trio.sleep(limits.TOKEN_CHECK_INTERVAL)
            if not self.valid():
                return


def admit(tokens: Callable[[], Tokens], headers: Iterable[tuple[str, str]]) -> Pass:
    """Check a request's Host, Origin and token, or raise `Refusal`."""
    found: dict[str, list[str]] = {"host": [], "origin": [], "authorization": []}
    for name, value in headers:
        found.get(name.lower(), []).append(value)
    if len(found["host"]) != 1 or not LOOPBACK_HOST.fullmatch(found["host"][0]):
        raise Refusal(HTTPStatus.FORBIDDEN, "The Host must be 127.0.0.1 or localhost.")
    if not all(_ORIGIN.fullmatch(origin) for origin in found["origin"]):
        raise Refusal(HTTPStatus.FORBIDDEN, "Pages from other origins may not use this endpoint.")
    scheme, _, token = ",".join(found["authorization"]).partition(" ")
    role = tokens().role(token.strip()) if scheme.lower() == "bearer" else None
    if role is None:
        raise Refusal(
            HTTPStatus.UNAUTHORIZED,
            "Send `Authorization: Bearer TOKEN` with the token that `sharness mcp-config NAME` prints.",
        )
    return Pass(tokens, token.strip(), role)
