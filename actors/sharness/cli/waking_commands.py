"""Running an agent that does not read its own inbox: a command, a webhook or an A2A agent."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from sharness_protocol.core import limits

from ..client import HarnessEndpoint, Superseded, connect
from ..client.agent import Handler
from ..cluster.extras import require_extra
from ..errors import ClusterError, bearer
from ..state import files
from ..state.folders import StateFolder
from ..state.manifest import Agent, read_manifest
from ..terminal import printable
from .options import As, Dir, find_agent

if TYPE_CHECKING:
    from httpx2 import URL


def _seconds(_: object, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise ValueError("Give a number of seconds above 0.")


_SECONDS = Parameter(validator=_seconds)
_COUNT = Parameter(validator=validators.Number(gte=1))


def serve(
    *,
    exec: str | None = None,
    webhook: str | None = None,
    a2a: str | None = None,
    reply: bool = False,
    timeout: Annotated[float | None, _SECONDS] = None,
    attempts: Annotated[int | None, _COUNT] = None,
    retry_delay: Annotated[float, _SECONDS] = limits.WAKE_RETRY_DELAY,
    jobs: Annotated[int, _COUNT] = limits.WAKE_JOBS,
    secret_file: Path | None = None,
    allow_plaintext: bool = False,
    as_: As = None,
    dir: Dir = None,
) -> None:
    """Wake a command, a webhook or an A2A agent for each delivery, until interrupted.

    Parameters
    ----------
    exec
        A shell command. It reads the delivery as JSON on standard input, and status 0 acknowledges it.
    webhook
        A URL that is sent each delivery as a signed POST. A 2xx status acknowledges it.
    a2a
        The URL of an A2A agent, which is asked each message. Its answer is always posted.
    reply
        Post what the command prints, or the webhook's response, as the reply.
    timeout
        Seconds for one delivery. Default: 600 for a command, 30 for a webhook, 3600 for an A2A task.
    attempts
        After this many failures, a delivery is left to the owner. Default: 5 for a command, else 20.
    retry_delay
        Seconds before the second attempt. It doubles each time, up to a minute.
    jobs
        How many conversations are handled at once.
    secret_file
        The webhook's secret, by default made in the agent's folder. Or the A2A agent's bearer token.
    allow_plaintext
        Take an http:// URL beyond loopback.
    """
    if len(ways := [way for way in (exec, webhook, a2a) if way is not None]) != 1 or not ways[0].strip():
        raise ClusterError("say what to wake, with one of --exec COMMAND, --webhook URL and --a2a URL")
    if exec and secret_file:
        raise ClusterError("--secret-file is for --webhook and --a2a: leave it out")
    if a2a:
        require_extra("a2a", "--a2a")
    url = None if exec else _url(ways[0], allow_plaintext)
    name, agent = find_agent(dir, as_)
    state = StateFolder.find(dir)
    folder = state.agent(name).path

    from ..waking.journal import open_journal
    from ..waking.replies import Replies
    from ..waking.waker import AttemptFailed, wake

    async def prepare(replies: Replies, stack: AsyncExitStack) -> tuple[Handler, str]:
        if url is None:
            from ..waking.shell_command import ShellCommand

            identity, seconds = f"{read_manifest(state).registry.key}/{name}", timeout or limits.EXEC_TIMEOUT
            command = ShellCommand(ways[0], identity, replies if reply else None, timeout=seconds)
            return command.handle, "the command."

        from ..waking.web_client import open_web_client

        if webhook:
            from ..waking.webhook import Webhook, create_key, read_key

            if (path := secret_file) is None:
                create_key(path := folder / "webhook.secret")
            web = await stack.enter_async_context(open_web_client(limits.CONTENT_BYTES))
            hook = Webhook(
                web,
                url,
                read_key(path),
                replies if reply else None,
                timeout=timeout or limits.WEBHOOK_TIMEOUT,
            )
            return hook.handle, f"the webhook. Its secret is in {path}"

        from ..waking.a2a_agent import A2aAgent, find_a2a_agent

        headers = {"Authorization": bearer(files.read_secret(secret_file))} if secret_file else {}
        web = await stack.enter_async_context(open_web_client(limits.A2A_BODY_BYTES, headers))
        try:
            await find_a2a_agent(web, url)
        except AttemptFailed as error:
            raise ClusterError(f"{error}: start the agent, and check --a2a and --secret-file") from None
        journal = stack.enter_context(open_journal(state.agent(name).a2a_journal))
        seconds = timeout or limits.A2A_TASK_TIMEOUT
        return A2aAgent(replies, web, url, journal, timeout=seconds).handle, "the A2A agent."

    async def main(endpoint: HarnessEndpoint) -> None:
        async with AsyncExitStack() as stack:
            journal = stack.enter_context(open_journal(folder / "serve.db"))
            handler, what = await prepare(Replies(endpoint, journal), stack)
            print(printable(f"Ready. Each delivery for agent:{name} goes to {what}"), flush=True)
            tries = attempts or (limits.EXEC_ATTEMPTS if exec else limits.HTTP_ATTEMPTS)
            await wake(endpoint, handler, journal, jobs=jobs, attempts=tries, retry_delay=retry_delay)

    _run_as(name, agent, main)


def a2a_gateway(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 7472,
    timeout: Annotated[float, _SECONDS] = limits.A2A_TASK_TIMEOUT,
    as_: As = None,
    dir: Dir = None,
) -> None:
    """Show each peer to local A2A clients as an A2A agent, until interrupted.

    Parameters
    ----------
    port
        The loopback port. 0 takes a free one.
    timeout
        Seconds after which a task fails if the peer has not answered.
    """
    require_extra("a2a", "a2a-gateway")
    name, agent = find_agent(dir, as_)
    folder = StateFolder.find(dir).agent(name)
    files.create_secret(token := folder.token("a2a"))

    import trio

    from .. import client
    from ..cluster.listening import listen_on_loopback
    from ..waking.gateway import serve_gateway
    from ..waking.gateway_tasks import GatewayTasks
    from ..waking.journal import open_journal

    async def main(endpoint: HarnessEndpoint) -> None:
        listeners, url = await listen_on_loopback(port)
        with open_journal(folder.a2a_journal) as journal:
            async with trio.open_nursery() as nursery:
                tasks = GatewayTasks(endpoint, journal, nursery, timeout=timeout)
                nursery.start_soon(serve_gateway, listeners, tasks, lambda: files.read_secret(token))
                print(printable(f"Ready. Each peer is at {url}/NAME, for the token in {token}"), flush=True)
                await client.serve(endpoint, tasks.handle)

    _run_as(name, agent, main)


def _url(text: str, allow_plaintext: bool) -> "URL":
    from ..runtime.dialling import is_loopback
    from ..waking.web_client import parse_url

    url = parse_url(text)
    if url.scheme == "http" and not (allow_plaintext or is_loopback(url.host)):
        raise ClusterError(
            f"{url.host} is beyond loopback: use https://, or --allow-plaintext if the link is protected"
        )
    return url


def _run_as(name: str, agent: Agent, main: Callable[[HarnessEndpoint], Awaitable[None]]) -> None:
    from ..cluster.lifetime import run_until_signalled

    async def attached() -> None:
        async with connect(
            agent.ws_url, token=lambda: agent.runtime_token, wait=limits.BRIDGE_PATIENCE
        ) as endpoint:
            await main(endpoint)

    try:
        run_until_signalled(attached)
    except Superseded:
        raise ClusterError(f"another program now reads {name}'s inbox: run only one for each agent") from None
