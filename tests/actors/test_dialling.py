"""Links that pass an office's proxy, a hub's reverse proxy, or a private CA. All on loopback."""

import os
import ssl
from base64 import b64encode
from contextlib import suppress
from functools import partial

import pytest
import trio
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from sharness.cluster.invitations import join
from sharness.cluster.provision import free_ports
from sharness.errors import ClusterError
from sharness.runtime.dialling import proxy_for
from sharness.runtime.ports import LinkClosed
from sharness.runtime.websocket import WebsocketNetwork
from sharness.state.folders import NetworkSettings, StateFolder

CA = trustme.CA()
IDENTITY = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
CA.issue_cert("hub.test", "127.0.0.1").configure_cert(IDENTITY)


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    CA.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


async def echo(connection):
    await connection.send(await connection.receive())
    await trio.sleep_forever()


async def hub(nursery):
    url = await nursery.start(WebsocketNetwork(identity=IDENTITY).serve, "127.0.0.1:0", echo)
    return int(url.rpartition(":")[2])


async def echoes(url):
    async with WebsocketNetwork().connect(url) as link:
        await link.send([b"hello"])
        return await link.receive() == [b"hello"]


async def front(nursery, answer, *, then_to=None, tls=False):
    """Gives each request this answer, then joins it to a local port. Returns its port and the requests."""
    requests = []

    async def copy(source, sink):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                await sink.send_all(data)

    async def handle(client):
        client = trio.SSLStream(client, IDENTITY, server_side=True) if tls else client
        requests.append(bytes(await client.receive_some()))
        await client.send_all(answer)
        if then_to:
            async with (
                await trio.open_tcp_stream("127.0.0.1", then_to) as server,
                trio.open_nursery() as both,
            ):
                both.start_soon(copy, client, server)
                both.start_soon(copy, server, client)

    [listener] = await nursery.start(partial(trio.serve_tcp, handle, 0, host="127.0.0.1"))
    return listener.socket.getsockname()[1], requests


@pytest.mark.parametrize("scheme", ["http://", "https://", ""])
async def test_a_link_goes_through_the_proxy_and_still_checks_the_hub(nursery, monkeypatch, scheme):
    opened = b"HTTP/1.0 200 Connection established\r\n\r\n"
    port, requests = await front(nursery, opened, then_to=await hub(nursery), tls=scheme == "https://")
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}ann:p%40ss@127.0.0.1:{port}")
    assert await echoes("wss://hub.test:7471")
    assert requests[0].startswith(b"CONNECT hub.test:7471 HTTP/1.1\r\n")
    assert b"Proxy-Authorization: Basic " + b64encode(b"ann:p@ss") in requests[0]
    with pytest.raises(LinkClosed, match="certificate"):
        await echoes("wss://other.test")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 407 \x1b[2J\r\n\r\n", "HTTP 407 Proxy Authentication Required: put a valid USER"),
        (b"HTTP/1.1 403 No\r\n\r\n<html>", "HTTP 403 Forbidden: have it allow"),
        (b"HTTP/1.1 502 No\r\n\r\n", "HTTP 502 Bad Gateway: check that the server is up"),
        (b"SSH-2.0\r\n", "no HTTP answer"),
        (None, "check HTTPS_PROXY"),
    ],
)
async def test_a_proxy_that_refuses_is_named(nursery, monkeypatch, answer, words):
    port = (await front(nursery, answer))[0] if answer else next(free_ports(()))
    monkeypatch.setenv("https_proxy", f"http://ann:hunter@127.0.0.1:{port}")
    with pytest.raises(LinkClosed, match=f"the proxy at 127.0.0.1:{port} .*{words}") as refusal:
        await echoes("wss://hub.test")
    assert "hunter" not in str(refusal.value)


def test_which_hosts_go_through_the_proxy(monkeypatch):
    assert proxy_for("hub.test", 443) is None
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".office.test, 192.0.2.0/24,lab.test:7470")
    direct = "hub.office.test", "192.0.2.7", "lab.test", "localhost", "127.0.0.1", "::1"
    assert not any(proxy_for(host, 7470) for host in direct)
    assert all(proxy_for(host, 7471).port == 3128 for host in ("hub.test", "lab.test", "198.51.100.1"))
    for url in "socks5://proxy.test:1080", "http://ann:hun/ter@proxy.test", "http://ann:12/hun@proxy.test":
        monkeypatch.setenv("HTTPS_PROXY", url)
        with pytest.raises(LinkClosed, match="not the URL of an HTTP proxy") as refusal:
            proxy_for("hub.test", 443)
        assert "hun" not in str(refusal.value)


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("*.office.test", "hub.office.test", "backoffice.test"),
        ("a.test Office.test", "hub.office.test.", "test"),
        ("a.test;office.test:443", "office.test", "b.test"),
        ("[2001:db8::1]:443", "2001:db8::1", "2001:db8::2"),
        ("2001:db8::443", "2001:db8::443", "2001:db8::"),
        ("192.0.2.1:443, 192.0.2.2:80,", "192.0.2.1", "192.0.2.2"),
        ("localhost,*", "hub.test", None),
    ],
)
def test_no_proxy_as_people_write_it(monkeypatch, exempt, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(direct, 443) is None
    assert proxied is None or proxy_for(proxied, 443).port == 3128


@pytest.mark.parametrize("place", ["localhost:99999", "localhost:PORT", "[::1:7471", "a..test", ":7471"])
async def test_a_mistyped_url_fails_only_its_link(place):
    with pytest.raises(LinkClosed, match="no valid host and port") as refusal:
        await echoes(f"wss://ann:hunter@{place}")
    assert f"wss://{place} " in str(refusal.value)


async def test_a_reverse_proxy_gets_the_password_which_is_never_shown(nursery):
    port, requests = await front(nursery, b"HTTP/1.1 401 No\r\n\r\n", tls=True)
    with pytest.raises(LinkClosed, match="401 Unauthorized") as refusal:
        await echoes(f"wss://ann:hunter%40@127.0.0.1:{port}/router")
    lines = requests[0].split(b"\r\n")
    assert {b"Host: 127.0.0.1:%d" % port, b"Authorization: Basic " + b64encode(b"ann:hunter@")} <= set(lines)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 502 No\r\nContent-Length: 2\r\n\r\nno", "502 Bad Gateway, so the service behind"),
        (b"HTTP/1.0 503 No\r\n\r\n<html>", "503 Service Unavailable, so the service behind"),
        (b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n", "404 Not Found: check the URL's path"),
    ],
)
async def test_a_reverse_proxy_gets_the_query_and_its_status_is_told(nursery, answer, words):
    port, requests = await front(nursery, answer, tls=True)
    with pytest.raises(LinkClosed, match=words) as refusal:
        await echoes(f"wss://127.0.0.1:{port}/router?key=hunter")
    assert requests[0].startswith(b"GET /router?key=hunter ") and "hunter" not in str(refusal.value)


async def test_join_does_not_blame_the_certificate_for_a_bad_gateway(nursery, tmp_path):
    port, requests = await front(nursery, b"HTTP/1.1 502 No\r\n\r\n", tls=True)
    urls = (f"wss://127.0.0.1:{port}",)
    invited = NetworkSettings(
        name="ann",
        principal="Ann",
        credential="x",
        registry_key="ab" * 32,
        registry_urls=urls,
        router_urls=urls,
    )
    with pytest.raises(ClusterError, match="cannot register") as refusal:
        await join(StateFolder(tmp_path / "ann"), invited, None, 2)
    assert requests and "502 Bad Gateway" in str(refusal.value) and "certificate" not in str(refusal.value)


async def test_a_ca_with_no_key_usage_is_trusted_on_every_python(nursery, monkeypatch, tmp_path):
    old = x509.load_pem_x509_certificate(CA.cert_pem.bytes())
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    extensions = [each for each in old.extensions if not isinstance(each.value, x509.KeyUsage)]
    plain = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1, *dates, extensions)
    signed = plain.sign(serialization.load_pem_private_key(CA.private_key_pem.bytes(), None), hashes.SHA256())
    (tmp_path / "ca.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))

    def as_from_3_13(create=ssl.create_default_context):
        (context := create()).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_3_13)
    url = f"wss://127.0.0.1:{await hub(nursery)}"
    with pytest.raises(LinkClosed, match="key usage"):
        async with WebsocketNetwork(trust=as_from_3_13()).connect(url):
            pass
    assert await echoes(url)
