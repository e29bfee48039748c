"""`sharness demo`."""


def demo() -> int:
    """Start a throwaway cluster, talk over websocket and MCP, kill two processes, and compare histories."""
    from ..cluster.lifetime import run_until_signalled
    from .demo_tour import tour

    return 130 if run_until_signalled(tour) else 0
