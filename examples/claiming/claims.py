"""Five agents claim tasks from one list, and none is taken twice: python examples/claiming/claims.py"""

from collections.abc import Callable

import trio

import sharness

WORKERS = ["ada", "ben", "cy", "dee", "eli"]
TASKS = ["venue", "catering", "posters", "tickets", "speakers", "badges", "parking", "photos"]
TEAM = "group:" + ",".join(["board", *WORKERS])


async def worker(
    endpoint: sharness.HarnessEndpoint,
    do: Callable[[str], object],
    pick: Callable[[list[str]], str] = min,
    if_last: bool = True,
) -> None:
    """After each post, claim a task that is still free. All five try at once, and one succeeds."""
    free: list[str] = []

    async def handle(delivery: sharness.Delivery) -> None:
        if delivery.kind != "message" or delivery.thread != "tasks":
            return
        (said,) = delivery.data
        free[:] = [task for task in [*free, *said.get("tasks", [])] if task != said.get("claim")]
        if free:
            task = pick(free)
            claim = [{"type": "data", "value": {"claim": task}}]
            if await sharness.reply(endpoint, delivery, claim, if_last=if_last):
                free.remove(task)
                do(task)

    await sharness.serve(endpoint, handle)


async def post_tasks(board: sharness.HarnessEndpoint) -> None:
    await board.send(TEAM, [{"type": "data", "value": {"tasks": TASKS}}], thread="tasks")


async def main() -> None:
    done, taken = trio.open_memory_channel[str](len(TASKS))

    async def work(name: str) -> None:
        async with cluster.connect(name) as endpoint:
            await worker(endpoint, lambda task: done.send_nowait(f"{task}: {name}"))

    async with (
        sharness.open_cluster(["board", *WORKERS]) as cluster,
        cluster.connect("board") as board,
        trio.open_nursery() as agents,
    ):
        for name in WORKERS:
            agents.start_soon(work, name)
        await post_tasks(board)
        for _ in TASKS:
            print(await taken.receive())
        agents.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
