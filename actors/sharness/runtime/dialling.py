"""Reaching a server from this machine: through its proxy if it has one, and trusting what it trusts."""

import ipaddress
import re
import ssl
from base64 import b64encode
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import trio

from sharness_protocol.core import limits

from .eager_tcp import EagerTcpStream
from .ports import LinkClosed

_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")


def system_trust() -> ssl.SSLContext:
    """Trust in the system's CAs, or in those of `SSL_CERT_FILE`."""
    context = ssl.create_default_context()
    # On by default from Python 3.13. It refuses a CA with no keyUsage, as `openssl req -x509` makes them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def http_status(answer: bytes | bytearray) -> int | None:
    """The status of the HTTP response that starts with `answer`."""
    return int(found[1]) if (found := _STATUS.match(answer)) else None


def spell_status(status: int) -> str:
    """The server's own phrase is not used, since it could be anything."""
    return f"HTTP {status} {next((each.phrase for each in HTTPStatus if each == status), '')}".strip()


def shown_url(url: str) -> str:
    """Without its password and query, either of which may be a reverse proxy's key."""
    return re.sub("(?<=//)[^/]*@", "", url.partition("?")[0], count=1)


def split_url(url: str) -> SplitResult:
    """Raises `LinkClosed`, so that one mistyped URL leaves the others in use."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
            return parts
    raise LinkClosed(f"{shown_url(url)} has no valid host and port: correct it in settings.json")


def basic_login(url: SplitResult) -> str:
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {b64encode(login.encode()).decode()}"


def proxy_for(host: str, port: int) -> SplitResult | None:
    """The proxy that the environment names for TLS connections to this server."""
    proxies = getproxies()
    url = proxies.get("https", "").strip()
    if not url or is_loopback(host) or proxy_bypass(host):  # which asks the system's settings on macOS
        return None
    if any(_covers(entry, host, port) for entry in re.findall(r"[^,;\s]+", proxies.get("no", "").lower())):
        return None
    with suppress(ValueError):
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0 and "@" not in proxy.path:
            return proxy
    raise LinkClosed(
        "HTTPS_PROXY is not the URL of an HTTP proxy: write http://[USER:PASSWORD@]HOST:PORT, "
        "with any of / ? # in the password percent-encoded"
    )


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY. urllib knows neither ranges of addresses nor `*.example.org`."""
    entry = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]:" in entry else entry
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or f".{host.rstrip('.')}".endswith(f".{entry.strip('*.')}")


async def open_stream(host: str, port: int, proxy: SplitResult | None) -> trio.abc.Stream:
    """A stream of bytes to the server. Raises `OSError`, or `LinkClosed` if the proxy is at fault."""
    if proxy is None:
        return EagerTcpStream(await trio.open_tcp_stream(host, port))
    assert proxy.hostname
    secure = proxy.scheme == "https"
    proxy_port = proxy.port or (443 if secure else 80)
    try:
        stream: trio.abc.Stream = await trio.open_tcp_stream(proxy.hostname, proxy_port)
        try:
            if secure:
                trust = system_trust()
                stream = trio.SSLStream(stream, trust, server_hostname=proxy.hostname, https_compatible=True)
            await _tunnel(stream, f"[{host}]:{port}" if ":" in host else f"{host}:{port}", proxy)
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream
    except (OSError, trio.BrokenResourceError) as error:
        why = f"failed ({error.__cause__ or error}): check HTTPS_PROXY, or add the host to NO_PROXY"
    except LinkClosed as error:
        why = str(error)
    raise LinkClosed(f"the proxy at {proxy.hostname}:{proxy_port} {why}")


async def _tunnel(stream: trio.abc.Stream, target: str, proxy: SplitResult) -> None:
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.username:
        request += f"Proxy-Authorization: {basic_login(proxy)}\r\n"
    await stream.send_all(f"{request}\r\n".encode())
    head = b""  # nothing follows it in an open tunnel, since in TLS the client speaks first
    while not re.search(rb"\n\r?\n", head):
        if len(head) > limits.PROXY_ANSWER_BYTES or not (more := await stream.receive_some()):
            raise LinkClosed("gave no HTTP answer: check HTTPS_PROXY")
        head += more
    match http_status(head):
        case None:
            raise LinkClosed("gave no HTTP answer: check HTTPS_PROXY")
        case 407:
            raise LinkClosed(f"answered {spell_status(407)}: put a valid USER:PASSWORD@ in HTTPS_PROXY")
        case status if status // 100 != 2:
            fix = "check that the server is up" if status >= 500 else "have it allow this host and port"
            raise LinkClosed(f"answered {spell_status(status)}: {fix}, or add the host to NO_PROXY")
