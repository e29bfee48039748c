"""Commands that act as an agent: sending, and reading its inbox and history."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from cyclopts import CycloptsError, Parameter, validators

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.core import limits

from ..client import Content, EndpointError, SendError, Sent, connect
from ..errors import ClusterError
from ..state.manifest import Agent
from .options import As, Dir, Json, all_pages, ask, find_agent
from .output import print_json, print_post, print_table

Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=limits.SEND_TIMEOUT))]
Item = dict[str, Any]


def send(
    address: str,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    as_: As = None,
    data: str | None = None,
    key: str | None = None,
    timeout: Seconds = 30,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Send a post, and return once it is certified and stored.

    Parameters
    ----------
    address
        agent:bob, or group:bob,carol
    text
        The text, or - to read it from standard input. Not needed with --data.
    data
        A JSON value to send along with the text.
    key
        Repeating a send with the same key gives the same post.
    timeout
        How many seconds to wait. After that the post is pending, and still being tried.
    """
    import asyncio

    if text is None and data is None:
        raise CycloptsError(msg="Give the TEXT to send, or --data.", command_chain=("send",))
    _, agent = find_agent(dir, as_)
    content = _content(_standard_input() if text == "-" else text or "", data)

    async def post() -> Sent:
        # Over /ws, since an endpoint takes a second to load MCP for its first call.
        async with connect(agent.ws_url, token=agent.runtime_token, wait=timeout) as endpoint:
            return await endpoint.send(address, content, key=key, timeout=timeout)

    try:
        sent = asyncio.run(post())
    except SendError as error:
        if json:
            print_json({"error": {"reason": error.reason, "message": error.message, **error.details}})
        if error.reason == "pending":  # the members that it names may be up, and the Router down
            raise ClusterError(f"{error}. `sharness status` shows whether the Router is reachable") from None
        raise
    if json:
        print_json(msgspec.to_builtins(sent))
    else:
        print(f"Sent {sent.post_id} to {sent.address}")


def inbox(
    *,
    as_: As = None,
    wait: Seconds = 0,
    follow: bool = False,
    ack: bool = False,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Show pending deliveries, without displacing the agent's own subscription.

    Parameters
    ----------
    wait
        If nothing is pending, wait up to this many seconds for a delivery.
    follow
        Keep printing deliveries until interrupted. With --json, one on each line.
    ack
        Acknowledge what is printed, so that the agent will not get it.
    """
    name, agent = find_agent(dir, as_)
    if follow:
        pages = _follow(agent, dir, name)
    else:
        pages = iter([[delivery for page in _pending(agent, None, wait) for delivery in page]])
    for deliveries in pages:
        if json and not follow:
            print_json({"deliveries": deliveries})
        elif not deliveries:
            print(f"Nothing is pending for {name}.")
        else:
            for delivery in deliveries:
                _print_delivery(delivery, json)
        sys.stdout.flush()  # what never reached the reader must not be acknowledged
        ids = [delivery["delivery_id"] for delivery in deliveries if ack]
        for start in range(0, len(ids), limits.ACK_IDS):
            ask(agent, "acknowledge", delivery_ids=ids[start : start + limits.ACK_IDS])


def history(
    address: str | None = None,
    /,
    *,
    as_: As = None,
    search: str | None = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """List an agent's conversations, or the posts of one.

    Parameters
    ----------
    address
        The conversation to read, oldest post first.
    search
        Show the posts that hold all these words, newest first.
    """
    name, agent = find_agent(dir, as_)
    if search is not None:
        while not ask(agent, "search_history", query=search, address=address, limit=1)["complete"]:
            time.sleep(limits.CLIENT_CHECK_INTERVAL)  # the index is being built
        kind, items = "posts", all_pages(agent, "search_history", "posts", query=search, address=address)
    elif address is not None:
        kind, items = "posts", all_pages(agent, "read_history", "posts", address=address)
    else:
        kind, items = "conversations", all_pages(agent, "search_conversations", "conversations")

    if json:
        print_json({kind: list(items)})
    elif kind == "posts":
        post = None
        for post in items:
            where = None if address else f"in {post['address']}"
            print_post((post["sent_at"], post["sender"], where, f"post {post['post_id']}"), post["content"])
        if post is None and search is None:
            print(f"{name} has no posts at that address. Leave it out to list the conversations.")
        elif post is None:
            print("No posts match.")
    elif rows := [(each["address"], each["posts"], each["last_sent_at"] or "") for each in items]:
        print_table(("Conversation", "Posts", "Last post"), rows)
    else:
        print(f"{name} has no conversations yet.")


def _content(text: str, data: str | None) -> Content:
    if data is None:
        return text
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise ClusterError(f"""--data is not JSON ({error}): write it as in '{{"offer": 5}}'""") from None
    return [text_part(text), data_part(value)] if text else [data_part(value)]


def _standard_input() -> str:
    data = sys.stdin.buffer.read(limits.CONTENT_BYTES + 1)
    if len(data) > limits.CONTENT_BYTES:
        raise ClusterError(f"standard input is over {limits.CONTENT_BYTES} bytes: send it as several posts")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ClusterError(f"standard input is not UTF-8 (byte {error.start}): convert it first") from None


def _pending(agent: Agent, after: str | None, wait: float) -> Iterator[list[Item]]:
    """Every page of the inbox, waiting up to `wait` seconds for the first."""
    deadline = time.monotonic() + wait
    while True:
        left = max(0, deadline - time.monotonic())
        page = ask(agent, "read_inbox", after=after, wait_seconds=left, limit=limits.INBOX_PAGE)["deliveries"]
        if page:
            yield page
            after, deadline = page[-1]["delivery_id"], 0
        elif time.monotonic() >= deadline:
            return


def _follow(agent: Agent, dir: Dir, name: str) -> Iterator[list[Item]]:
    after = None
    while True:
        try:
            for page in _pending(agent, after, limits.TOOL_WAIT):
                yield page
                after = page[-1]["delivery_id"]
        except EndpointError as error:
            if error.reason not in ("unavailable", "interrupted"):
                raise
            time.sleep(limits.CLIENT_CHECK_INTERVAL)
            find_agent(dir, name)  # raises unless the endpoint is coming back


def _print_delivery(delivery: Item, json: bool) -> None:
    if json:
        print_json(delivery, indent=None)
        return
    sender, kind, address = delivery.get("sender"), delivery["kind"], delivery["address"]
    where = None if address == sender else f"in {address}"
    print_post(
        (delivery.get("sent_at"), sender, where, kind != "message" and f"({kind})"), delivery["content"]
    )
    if kind == "request":
        schema = [{"type": "data", "value": delivery["schema"]}] if delivery["schema"] else []
        print_post(
            [f"Answer by {delivery['deadline_at']}: sharness answer {delivery['operation_id']} VALUE"], schema
        )
