"""The two bearer tokens of an endpoint."""

import hmac
from dataclasses import dataclass, field

from ..tools.toolkit import Role


@dataclass(frozen=True)
class Tokens:
    runtime: str = field(repr=False)
    owner: str = field(repr=False)

    def role(self, token: str) -> Role | None:
        """What the bearer of `token` is. An empty token is nobody's, even if a token file is empty."""
        if not token or not token.isascii():
            return None
        if hmac.compare_digest(token.encode(), self.runtime.encode()):
            return "runtime"
        return "owner" if hmac.compare_digest(token.encode(), self.owner.encode()) else None
