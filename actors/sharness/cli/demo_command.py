"""`sharness demo`."""

from .console_command import NoOpen


def demo(*, console: bool = False, no_open: NoOpen = False) -> int:
    """Start a throwaway cluster, talk over websocket and MCP, kill two processes, and compare histories.

    Parameters
    ----------
    console
        Instead, leave four scripted agents running, and open the owner's console on them.
    """
    from ..cluster.lifetime import run_until_signalled

    if console:
        from .demo_office import office

        run_until_signalled(lambda: office(no_open))
        return 0
    from .demo_tour import tour

    return 130 if run_until_signalled(tour) else 0
