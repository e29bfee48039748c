"""End-to-end encryption of message bodies.

A sealed body authenticates its sender. A keyed one does not, since every member holds the key: its
recipient checks the message's signature, or a statement inside that the sender signed.
Both hold one ciphertext, which opens the same for every recipient.
"""

from collections.abc import Callable, Iterable
from typing import Annotated

from msgspec import Meta
from nacl import bindings
from nacl.exceptions import CryptoError

from ..core import limits
from ..core.encoding import Codec, Hash, Malformed, Value, digest, require
from ..identity.cards import Card
from ..identity.keys import Keys

Nonce = Annotated[bytes, Meta(min_length=24, max_length=24)]
Ciphertext = Annotated[bytes, Meta(min_length=16)]
Random = Callable[[int], bytes]


class Keyed(Value, frozen=True, tag="keyed"):
    """XChaCha20-Poly1305 under the conversation key, with the sender's id as associated data."""

    conversation: Hash
    nonce: Nonce
    ciphertext: Ciphertext


class Sealed(Value, frozen=True, tag="sealed"):
    """The same cipher under a one-time key. Each recipient's box holds that key and the ciphertext's hash."""

    sender: Card
    nonce: Nonce
    ciphertext: Ciphertext
    boxes: Annotated[
        tuple[Annotated[bytes, Meta(min_length=80, max_length=80)], ...], Meta(max_length=limits.MEMBERS)
    ]


BODY: Codec[Keyed | Sealed] = Codec(Keyed | Sealed)


def encrypt(conversation: bytes, key: bytes, sender: bytes, plaintext: bytes, random: Random) -> Keyed:
    nonce = random(24)
    return Keyed(
        conversation,
        nonce,
        bindings.crypto_aead_xchacha20poly1305_ietf_encrypt(plaintext, sender, nonce, key),
    )


def decrypt(body: Keyed | Sealed, key: bytes, sender: bytes) -> bytes:
    try:
        return bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(body.ciphertext, sender, body.nonce, key)
    except CryptoError:
        raise Malformed("the body does not decrypt") from None


def seal(keys: Keys, sender: Card, recipients: Iterable[Card], plaintext: bytes, random: Random) -> Sealed:
    key = random(32)
    body = encrypt(b"", key, sender.id, plaintext, random)
    secret = key + digest("sealed", sender.id + body.ciphertext)
    shared = (keys.shared_with(card.encryption_key) for card in recipients)
    boxes = tuple(bindings.crypto_box_afternm(secret, body.nonce, pair_key) for pair_key in shared)
    return Sealed(sender, body.nonce, body.ciphertext, boxes)


def unseal(keys: Keys, body: Sealed, position: int) -> bytes:
    """Open the box of the recipient at `position`. The caller has checked the sender's card."""
    require(position < len(body.boxes), "there is no box for this recipient")
    try:
        shared = keys.shared_with(body.sender.encryption_key)
        secret = bindings.crypto_box_open_afternm(body.boxes[position], body.nonce, shared)
    except CryptoError:
        raise Malformed("the box does not open") from None
    require(secret[32:] == digest("sealed", body.sender.id + body.ciphertext), "the box is for another body")
    return decrypt(body, secret[:32], body.sender.id)
