"""HTTP to the one place that the owner named: no redirect, no proxy, and no response without a limit."""

import ssl
from collections.abc import AsyncIterator

import httpx2

from sharness_protocol.core import limits

from ..errors import ClusterError


class OverLimit(Exception):
    """A response that was not read to its end."""


def parse_url(text: str) -> httpx2.URL:
    """The URL is never repeated in a message, since many hold a secret."""
    try:
        url = httpx2.URL(text.strip())
    except (httpx2.InvalidURL, ValueError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65536:
        raise ClusterError("that is not an HTTP URL: write it in full, as in http://127.0.0.1:8000/")
    return url


def open_web_client(most_bytes: int, headers: dict[str, str] | None = None) -> httpx2.AsyncClient:
    """Only connecting has a timeout here. The caller sets one for the whole exchange."""

    async def limit(response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream, most_bytes, response.headers.get("content-encoding"))

    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", "User-Agent": "sharness", **(headers or {})},
        timeout=httpx2.Timeout(None, connect=limits.HTTP_CONNECT_TIMEOUT),
        # A kept connection can be closed just as it is used, and then nobody knows if the request was read.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        follow_redirects=False,
        trust_env=False,
        verify=ssl.create_default_context(),
        event_hooks={"response": [limit]},
    )


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, most: int, encoding: str | None) -> None:
        self._stream, self._most, self._encoding = stream, most, encoding
        self._chunks: AsyncIterator[bytes] = aiter(stream)
        self._size = 0

    def __aiter__(self) -> "_Limited":
        if self._encoding not in (None, "identity"):
            raise OverLimit("the response is compressed, which was not asked for")
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > self._most:
            raise OverLimit(f"the response is over {self._most} bytes")
        return chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
