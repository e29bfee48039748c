"""Where a Registry or Router listens, and the TLS on its links."""

import errno
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trio

from ..errors import ClusterError
from ..runtime.dialling import is_loopback
from ..runtime.supervisor import root_cause

_ADD_TLS = "add --tls-cert and --tls-key, or --allow-plaintext if something else protects the link"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Listener:
    address: str
    """`HOST:PORT`."""
    identity: ssl.SSLContext | None = None
    remedy: str = "choose another with --listen"
    """What to do if the address cannot be had."""


def listener(
    address: str, cert: Path | None, key: Path | None, *, allow_plaintext: bool, advice: str = _ADD_TLS
) -> Listener:
    """The Listener that a service's options describe."""
    try:
        parts = urlsplit(f"//{address.strip()}")
        if not parts.hostname or parts.port is None or parts.netloc != address.strip():
            raise ValueError
    except ValueError:
        raise ClusterError(f"{address!r} is not an address: write HOST:PORT, as in 127.0.0.1:7470") from None
    if cert is None:
        if key is not None:
            raise ClusterError("--tls-key is of no use alone: add --tls-cert")
        if not allow_plaintext and not is_loopback(parts.hostname):
            raise ClusterError(f"{address} is beyond loopback, so it needs TLS: {advice}")
        return Listener(parts.netloc)
    identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        identity.load_cert_chain(cert, key)
    except OSError as error:
        raise ClusterError(
            f"cannot load the certificate {cert} and its key ({error.strerror}): "
            "give a PEM certificate as --tls-cert and the matching PEM key, with no password, as --tls-key"
        ) from None
    return Listener(parts.netloc, identity)


def certificates(pem: str) -> str:
    """Just the certificates, checked. A PEM file often holds comments in any language, or the private key."""
    found = "\n".join(_CERTIFICATE.findall(pem))
    trust(found)
    return found


def trust(ca: str | None) -> ssl.SSLContext | None:
    """Trust in just the PEM certificates in `ca`. None leaves it to the system's."""
    if ca is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=ca)
    except (ssl.SSLError, TypeError, ValueError):
        raise ClusterError(
            "the CA holds no PEM certificate: give the CA's certificate file, "
            "converted with `openssl x509 -inform der` if it is binary"
        ) from None
    return context


@contextmanager
def binding(address: str, remedy: str) -> Iterator[None]:
    """Explain a failure of the block to listen at `address`."""
    try:
        yield
    except (OSError, ExceptionGroup) as group:
        error = root_cause(group)
        if not isinstance(error, OSError):
            raise
        if error.errno == errno.EADDRINUSE:
            raise ClusterError(f"port {address} is in use: stop what is using it, or {remedy}") from None
        raise ClusterError(f"cannot listen at {address} ({error.strerror}): {remedy}") from None


async def listen_on_loopback(port: int) -> tuple[list[trio.SocketListener], str]:
    """For a command's `--port`, where 0 takes a free one. Returns the `http://` origin too."""
    with binding(f"127.0.0.1:{port}", "choose another with --port"):
        listeners = await trio.open_tcp_listeners(port, host="127.0.0.1")
    return listeners, f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
