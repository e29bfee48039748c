"""Makes runs cheaper: what libsodium has just signed or encrypted, it need not check or decrypt again.

Only the library's own functions are replaced, and only an exact match of key, text, nonce and all is
answered from memory. So no check in the protocol is skipped, and anything forged meets the real function.
"""

from collections.abc import Callable
from typing import Any

from nacl import bindings

from ..engine.model import SystemModel

_Rest = tuple[Any, ...]


def remember_crypto(model: SystemModel) -> None:
    """It lasts until the run ends."""
    cipher = "crypto_aead_xchacha20poly1305_ietf"
    _pair(
        model, "crypto_sign", "crypto_sign_open", lambda rest: (rest[0][32:],)
    )  # the public half of the key
    _pair(model, f"{cipher}_encrypt", f"{cipher}_decrypt", tuple)
    _pair(model, "crypto_box_afternm", "crypto_box_open_afternm", tuple)


def _pair(model: SystemModel, closing: str, opening: str, opens_with: Callable[[_Rest], _Rest]) -> None:
    close, open = getattr(bindings, closing), getattr(bindings, opening)
    known: dict[tuple[bytes, _Rest], bytes] = {}

    def close_and_remember(text: bytes, *rest: Any) -> Any:
        closed = close(text, *rest)
        known[closed, opens_with(rest)] = text
        return closed

    def recall_or_open(closed: bytes, *rest: Any) -> Any:
        return known.get((closed, rest)) or open(closed, *rest)

    for name, real, stand_in in ((closing, close, close_and_remember), (opening, open, recall_or_open)):
        setattr(bindings, name, stand_in)
        model.cleanup.callback(setattr, bindings, name, real)
