"""Who may register, replace a key or revoke one: the hub's operator says, with its admission token.

An invitation is bound to one name, and a name is issued once. That makes it single-use without the
Registry storing anything about it. The other two orders leave their ticket in the name's line.
"""

import hmac
from typing import Literal

from ..core.encoding import digest, encode

Order = Literal["invitation", "replacement", "revocation"]


def make_invitation(
    admission_token: str, name: str, principal: str, expires_at: int, order: Order = "invitation"
) -> str:
    """The credential for this name and principal until `expires_at` (seconds since 1970).

    A revocation has the empty principal.
    """
    bound = digest(order, encode((name, principal, expires_at)))
    return f"{order}.{expires_at}.{hmac.digest(admission_token.encode(), bound, 'sha256').hex()}"


def is_invitation(credential: str, order: Order = "invitation") -> bool:
    return credential.startswith(f"{order}.")


def ticket(credential: str) -> bytes:
    return digest("ticket", credential.encode())[:16]


def objection(
    admission_token: str, credential: str, name: str, principal: str, now: float, order: Order = "invitation"
) -> str | None:
    """Why `credential` does not carry this order, or None if it does."""
    if order == "invitation" and hmac.compare_digest(credential.encode(), admission_token.encode()):
        return None
    expiry = credential.removeprefix(f"{order}.").partition(".")[0]
    if not is_invitation(credential, order) or not (
        expiry.isascii() and expiry.isdigit() and len(expiry) < 16
    ):
        return "that is neither this network's admission token nor an invitation"
    expected = make_invitation(admission_token, name, principal, int(expiry), order)
    if not hmac.compare_digest(credential.encode(), expected.encode()):
        return f"the {order} was not made by this Registry for this name and principal"
    return f"the {order} has expired: ask for a new one" if now > int(expiry) else None
