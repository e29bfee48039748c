"""Commands that act as an agent: sending, and reading its inbox and history."""

import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import CycloptsError, Parameter

from sharness_protocol.communication.content import Part, data_part, text_part
from sharness_protocol.core import limits

from ..client import EndpointError, SendError, Sent, connect
from ..errors import ClusterError, must_trust
from .options import NO_OPTIONS, Address, Owner, Seconds, find_agent, going_on
from .output import place_of, print_json, print_post, print_table

Item = dict[str, Any]


def send(
    address: Address,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    data: str | None = None,
    file: list[Path] | None = None,
    thread: str | None = None,
    reply_to: str | None = None,
    if_last: str | None = None,
    key: str | None = None,
    timeout: Seconds = 30,
    no_wait: bool = False,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Send a post, and return once it is certified and stored.

    Parameters
    ----------
    text
        The text, or - to read it from standard input. Not needed with --data or --file.
    data
        A JSON value to send along with the text.
    file
        A file to send, under its own name. Repeatable.
    thread
        A short label, which keeps one subject apart from the others.
    reply_to
        The id of the post that this answers, whose thread it joins.
    if_last
        The id of a post. Send only if no other member has posted in the thread since.
    key
        Repeating a send with the same key gives the same post.
    timeout
        How many seconds to wait. After that the post is pending, and still being tried.
    no_wait
        Succeed as soon as the post is in the outbox, from where the endpoint goes on trying.
    """
    import asyncio

    if text is None and data is None and not file:
        raise CycloptsError(msg="Give the TEXT to send, or --data or --file.", command_chain=("send",))
    _, agent = owner.found
    content = _content(_standard_input() if text == "-" else text or "", data)

    given = {"thread": thread, "reply_to": reply_to, "if_last": if_last}
    place: Item = {name: value for name, value in given.items() if value is not None}

    async def post() -> Sent:
        async with connect(agent.ws_url, token=agent.runtime_token, wait=timeout) as endpoint:
            files = [await endpoint.upload(path, timeout=timeout) for path in file or ()]
            parts = [*content, *files] or [text_part("")]  # which is refused as empty
            return await endpoint.send(address, parts, key=key, timeout=0 if no_wait else timeout, **place)

    try:
        with going_on("the post may be stored, and would still be sent"):
            sent = asyncio.run(post())
    except SendError as error:
        asking = error.waiting_for == ["owner"]
        if no_wait and error.reason == "pending" and (post_id := error.details.get("post_id")):
            where = "among the posts that wait for approval" if asking else "in the outbox"
            return owner.report({**error.details, "pending": True}, f"Put {post_id} {where}")
        if owner.json:
            print_json({"error": {"reason": error.reason, "message": error.message, **error.details}})
        if error.reason == "pending":
            raise ClusterError(f"{error}. {_why_pending(error, owner.name)}") from None
        raise
    owner.report(sent, f"Sent {sent.post_id} to {sent.address}")


def _why_pending(error: SendError, name: str) -> str:
    match error.details.get("cause"):
        case "owner":
            return "`sharness approvals` lists it"
        case "members" if error.waiting_for:
            # A peer tells a key that it does not trust nothing, so from here the two look alike.
            return f"A peer may be off. Or, if your key was replaced, {must_trust(name)}"
    return "`sharness status` shows more"


def inbox(*, wait: Seconds = 0, follow: bool = False, ack: bool = False, owner: Owner = NO_OPTIONS) -> None:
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
    from ..tools.message_tools import acknowledge

    if follow:
        pages = _follow(owner)
    else:
        pages = iter([[delivery for page in _pending(owner, "", wait) for delivery in page]])
    for deliveries in pages:
        if owner.json and not follow:
            print_json({"deliveries": deliveries})
        elif not deliveries:
            print(f"Nothing is pending for {owner.name}.")
        else:
            for delivery in deliveries:
                _print_delivery(delivery, owner.json)
        sys.stdout.flush()  # what never reached the reader must not be acknowledged
        ids = [delivery["delivery_id"] for delivery in deliveries if ack]
        for start in range(0, len(ids), limits.ACK_IDS):
            owner.call(acknowledge, ids[start : start + limits.ACK_IDS])


def history(
    address: str | None = None, /, *, search: str | None = None, thread: str = "", owner: Owner = NO_OPTIONS
) -> None:
    """List an agent's conversations, or the posts of one.

    Parameters
    ----------
    address
        The conversation to read, oldest post first, with its contracts, operations and unsent posts.
    search
        Show the posts that hold all these words, newest first.
    thread
        Show only the posts of this thread.
    """
    from ..tools.history_tools import search_conversations, search_history

    if search is not None:
        while not owner.call(search_history, search, address or "", limit=1).complete:
            time.sleep(limits.CLIENT_CHECK_INTERVAL)  # the index is being built
        found = owner.pages(search_history, search, address or "", thread=thread)
        kind, pages = "posts", (page.posts for page in found)
    elif address is not None:
        return _print_conversation(owner, address, thread)
    elif thread:
        raise ClusterError("a thread is part of one conversation: give its ADDRESS too")
    else:
        kind, pages = "conversations", (page.conversations for page in owner.pages(search_conversations))
    items = (item for page in pages for item in page)
    if owner.json:
        print_json({kind: list(items)})
    elif kind == "posts":
        post = None
        for post in items:
            where = None if address else f"in {post['address']}"
            print_post((post["sent_at"], post["sender"], where, *place_of(post)), post["content"])
        if post is None:
            print("No posts match.")
    elif rows := [(each["address"], each["posts"], each["last_sent_at"] or "") for each in items]:
        print_table(("Conversation", "Posts", "Last post"), rows)
    else:
        print(f"{owner.name} has no conversations yet.")


def _print_conversation(owner: Owner, address: str, thread: str) -> None:
    from sharness_protocol.endpoint.sending.drafts import parse_thread

    from ..tools.history_tools import read_history
    from ..tools.outbox_tools import read_outbox

    try:  # the outbox first, or a post that is certified meanwhile could be in neither list
        unsent = {post.post_id: post for page in owner.pages(read_outbox, address) for post in page.posts}
        pages = owner.pages(read_history, address, events=True, thread=thread)
    except EndpointError as error:
        if thread or error.reason not in ("unknown_tool", "invalid_request"):
            raise
        unsent, pages = {}, owner.pages(read_history, address)  # the first release has only the posts
    if thread:
        unsent = {id: post for id, post in unsent.items() if post.thread == parse_thread(thread)}
    posts: list[Item] = []
    events: list[Item] = []
    post, first = None, next(pages)
    forgotten = {"forgotten_records": first.forgotten_records} if first.forgotten_records else {}
    if forgotten and not owner.json:
        print(f"(Posts in the first {first.forgotten_records} record(s) have been forgotten.)")
    for post in (post for page in chain([first], pages) for post in page.posts):
        unsent.pop(post["post_id"], None)
        if owner.json:
            (posts if post["content"] else events).append(post)
        else:
            event = post.get("event", {}).get("text")
            print_post((post["sent_at"], post["sender"], event, *place_of(post)), post["content"])
    if owner.json:
        return print_json({"posts": posts, "events": events, "unsent": list(unsent.values()), **forgotten})
    for each in unsent.values():
        state = f"(unsent: waiting for {', '.join(each.waiting_for) or 'its turn'})"
        print_post((each.sent_at, f"agent:{owner.name}", state, f"post {each.post_id}"), each.content)
    if post is None and not unsent and thread:
        print("No post is in that thread. Leave out --thread to see which there are.")
    elif post is None and not unsent and not forgotten:
        print(f"{owner.name} has no posts at that address. Leave it out to list the conversations.")


def _content(text: str, data: str | None) -> list[Part]:
    if data is None:
        return [text_part(text)] if text else []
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


def _pending(owner: Owner, after: str, wait: float) -> Iterator[list[Item]]:
    """Every page of the inbox, waiting up to `wait` seconds for the first."""
    from ..tools.message_tools import read_inbox

    deadline = time.monotonic() + wait
    while True:
        left = max(0, deadline - time.monotonic())
        if page := owner.call(read_inbox, wait_seconds=left, limit=limits.INBOX_PAGE, after=after).deliveries:
            yield page
            after, deadline = page[-1]["delivery_id"], 0
        elif time.monotonic() >= deadline:
            return


def _follow(owner: Owner) -> Iterator[list[Item]]:
    after = ""
    while True:
        try:
            for page in _pending(owner, after, limits.TOOL_WAIT):
                yield page
                after = page[-1]["delivery_id"]
        except EndpointError as error:
            if error.reason not in ("unavailable", "interrupted"):
                raise
            time.sleep(limits.CLIENT_CHECK_INTERVAL)
            find_agent(owner.dir, owner.name)  # raises unless the endpoint is coming back


def _print_delivery(delivery: Item, json: bool) -> None:
    if json:
        print_json(delivery, indent=None)
        return
    sender, kind, address = delivery.get("sender"), delivery["kind"], delivery["address"]
    where = None if address == sender else f"in {address}"
    notes = kind != "message" and f"({kind})", delivery.get("recovered") and "(recovered: may be a repeat)"
    print_post((delivery.get("sent_at"), sender, where, *notes, *place_of(delivery)), delivery["content"])
    if kind == "request":
        schema = [{"type": "data", "value": delivery["schema"]}] if delivery["schema"] else []
        print_post(
            [f"Answer by {delivery['deadline_at']}: sharness answer {delivery['operation_id']} VALUE"], schema
        )
