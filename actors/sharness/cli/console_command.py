"""`sharness console`."""

from typing import Annotated

from cyclopts import Parameter, validators

from ..state.folders import StateFolder
from .options import Dir, agents_in

NoOpen = Annotated[bool, Parameter(help="Only print the console's URL, and open no browser.")]


def console(
    *,
    port: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=65535))] = None,
    no_open: NoOpen = False,
    dir: Dir = None,
) -> None:
    """Open a page that shows what needs you, and each agent's conversations, policy and health.

    Parameters
    ----------
    port
        The loopback port to serve it on. Default: a free one.
    """
    from ..cluster.lifetime import run_until_signalled

    agents_in(folder := StateFolder.find(dir))
    run_until_signalled(lambda: show_console(folder, port or 0, no_open))


async def show_console(folder: StateFolder, port: int, no_open: bool) -> None:
    import webbrowser

    import trio

    from ..console.console_server import serve_console

    async with trio.open_nursery() as nursery:
        urls = await nursery.start(serve_console, folder, port)
        print(f"The console is at {urls.private}")
        print("Whoever has that URL acts as the owner, so keep it private. Ctrl-C stops it.", flush=True)
        if not no_open:
            await trio.to_thread.run_sync(webbrowser.open, urls.once, abandon_on_cancel=True)
