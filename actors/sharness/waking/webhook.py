"""`serve --webhook`: each delivery as a POST, signed as Standard Webhooks says."""

import hmac
import os
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path

import httpx2
import trio

from ..client import Delivery
from ..errors import ClusterError
from ..state import files
from .replies import Replies, is_too_late
from .waker import AttemptFailed, as_json
from .web_client import OverLimit

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)  # as the standard has it


def create_key(path: Path) -> None:
    if not path.exists():
        files.write(path, _PREFIX.encode() + b64encode(os.urandom(32)))


def read_key(path: Path) -> bytes:
    text = files.read_secret(path).removeprefix(_PREFIX).rstrip("=")
    with suppress(ValueError):
        if len(key := b64decode(text + "=" * (-len(text) % 4), validate=True)) in _KEY_BYTES:
            return key
    raise ClusterError(f"{path} is not a webhook secret: it must hold {_PREFIX} and 24 to 64 bytes in base64")


class Webhook:
    """Without `replies`, nothing is posted."""

    def __init__(
        self, web: httpx2.AsyncClient, url: httpx2.URL, key: bytes, replies: Replies | None, *, timeout: float
    ) -> None:
        self._web, self._url, self._key = web, url, key
        self._replies, self._timeout = replies, timeout

    async def handle(self, delivery: Delivery) -> None:
        if self._replies and is_too_late(delivery):
            return
        try:
            with trio.fail_after(self._timeout):
                output = await self._post(delivery.stable_id, as_json(delivery))
        except trio.TooSlowError:
            raise AttemptFailed(f"the webhook did not answer in {self._timeout:g} s (--timeout)") from None
        except httpx2.RequestError as error:
            raise AttemptFailed(
                f"the webhook did not answer ({str(error) or type(error).__name__})"
            ) from None
        except OverLimit as error:
            raise AttemptFailed(f"the webhook's reply cannot be posted: {error}") from None
        if self._replies:
            await self._replies.post_output(delivery, output)

    async def _post(self, id: str, body: bytes) -> bytes:
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        async with self._web.stream("POST", self._url, content=body, headers=headers) as response:
            if not response.is_success:
                advice = ", a redirect: give --webhook the final URL" if response.is_redirect else ""
                raise AttemptFailed(f"the webhook answered HTTP {response.status_code}{advice}")
            return await response.aread() if self._replies else b""
