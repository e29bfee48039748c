"""A real endpoint's `/files`, which is beside its `/ws` and `/mcp`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from sharness_protocol.communication.content import Part
from sharness_protocol.core import limits

from ..errors import EndpointError, Token, bearer, not_running, refused
from .transfers import Take, Transfers

if TYPE_CHECKING:
    from httpx2 import Response


class HttpFiles(Transfers):
    def __init__(self, url: str, token: Token) -> None:
        """`url` is the endpoint's `ws_url` or `mcp_url`."""
        parts = urlsplit(url.strip())
        beside = parts.path.rstrip("/").rpartition("/")[0]
        self._files_url = f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}{beside}/files"
        self._token = token

    async def _put(self, pieces: Iterator[bytes], part: Part) -> Part:
        headers, query = {"Content-Type": part["media_type"]}, {"name": part["name"]}
        async with self._exchange("PUT", "", headers, params=query, content=_Body(pieces)) as response:
            return msgspec.json.decode(await response.aread(), type=Part)

    async def _get(self, sha256: str, take: Take) -> None:
        async with self._exchange("GET", f"/{sha256}", {}) as response:
            async for data in response.aiter_raw():
                take(data)

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, headers: dict[str, str], **request: Any
    ) -> AsyncIterator["Response"]:
        import httpx2  # slow to import, and most agents send no file

        url, headers = self._files_url, {"Authorization": bearer(self._token)} | headers
        tls = url.startswith("https")  # loading the system's certificates takes longer than a small file
        try:
            async with (
                httpx2.AsyncClient(trust_env=False, verify=tls, timeout=limits.TOOL_DEADLINE) as client,
                client.stream(method, url + path, headers=headers, **request) as response,
            ):
                if response.status_code == 200:
                    yield response
                elif response.headers.get("content-type") == "application/json":
                    failure = msgspec.json.decode(await response.aread())
                    raise EndpointError(failure["reason"], failure["message"])
                elif response.status_code == 404:
                    raise EndpointError(
                        "unsupported", f"{url} is not served: upgrade and restart the endpoint"
                    )
                else:
                    raise refused(url, response.status_code)
        except httpx2.ConnectError:
            raise not_running(url) from None
        except httpx2.TransportError:
            raise EndpointError("interrupted", f"{url} stopped in the middle of a file: try again") from None


class _Body:
    """Not a generator, which would need closing when a request ends early."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        if piece := next(self._pieces, None):
            return piece
        raise StopAsyncIteration
