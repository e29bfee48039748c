"""Which posts belong to a thread: those with its label, and the steps of its operations and contracts."""

from collections.abc import Callable
from functools import lru_cache
from re import fullmatch

from sharness_protocol.communication.records import OpenPost, packed_post
from sharness_protocol.endpoint.sending.drafts import parse_thread
from sharness_protocol.endpoint.store.read_model import ReadModel


def in_thread(model: ReadModel, conversation: bytes, typed: str) -> Callable[[bytes], bool]:
    """A test for the conversation's encoded posts. Without a label, all pass. Raises `Failure`."""
    if (label := parse_thread(typed)) is None:
        return lambda _: True

    @lru_cache(maxsize=256)
    def began_in_it(id: str) -> bool:
        height = model.height_of(conversation, id) if fullmatch("[0-9a-f]{40}", id) else None
        certified = None if height is None else model.record(conversation, height)
        posts = (OpenPost.of(packed_post(raw), raw) for raw in (certified.signed.posts if certified else ()))
        return any(each.id == id and each.post.thread == label for each in posts)

    def test(raw: bytes) -> bool:
        post = packed_post(raw)
        about = (control := post.control or {}).get("operation") or control.get("contract")
        return began_in_it(about) if isinstance(about, str) else post.thread == label

    return test
