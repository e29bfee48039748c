"""An agent's private keys, and signature checks. Signing and encrypting are libsodium's."""

import hmac
from functools import lru_cache

from nacl import bindings
from nacl.exceptions import CryptoError

from ..core.encoding import digest


class Keys:
    """An Ed25519 signing key and an X25519 encryption key, both derived from one 32-byte secret."""

    def __init__(self, secret: bytes) -> None:
        self.signing_key, self._signing = bindings.crypto_sign_seed_keypair(digest("signing-seed", secret))
        self.encryption_key, self._decrypting = bindings.crypto_box_seed_keypair(digest("box-seed", secret))
        self._tagging = digest("tag-seed", secret)
        self.shared_with = lru_cache(maxsize=1024)(self._shared_with)

    def sign(self, hashed: bytes) -> bytes:
        """Sign a tagged hash. Nothing else is ever signed, so no signature can pass for another kind."""
        return bindings.crypto_sign(hashed, self._signing)[:64]

    def tag(self, data: bytes) -> bytes:
        """Sixteen bytes that are always the same for `data`, and that nobody else can compute."""
        return hmac.digest(self._tagging, data, "sha256")[:16]

    def _shared_with(self, encryption_key: bytes) -> bytes:
        return bindings.crypto_box_beforenm(encryption_key, self._decrypting)


@lru_cache(maxsize=4096)  # resends and certificates repeat signatures that were just checked
def verify(signing_key: bytes, hashed: bytes, signature: bytes) -> bool:
    """Whether `signature` is this key's, over this hash."""
    if len(signing_key) != 32 or len(signature) != 64:
        return False
    try:
        bindings.crypto_sign_open(signature + hashed, signing_key)
    except CryptoError:
        return False
    return True


def can_encrypt_to(encryption_key: bytes) -> bool:
    """False for the few low-order X25519 points, with which no secret can be shared."""
    try:
        bindings.crypto_scalarmult(b"\x01" * 32, encryption_key)
    except CryptoError:
        return False
    return True
