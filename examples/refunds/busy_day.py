"""The shop's agent and its customers, on a cluster that is running.

sharness up shop ann ben cat --dir state --record
python busy_day.py state
"""

import asyncio
import json
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from shop import Bank, clerk

import sharness

CUSTOMERS = {
    "ann": ["Hello", "Please refund order 7", "Goodbye"],
    "ben": ["Good morning", "Ann and I want you to refund order 7", "Thanks"],
    "cat": ["The lamp is lovely", "But refund order 9, the shade", "See you"],
}


def connect(folder: Path, name: str) -> AbstractAsyncContextManager[sharness.HarnessEndpoint]:
    agent = json.loads((folder / "cluster.json").read_text())["agents"][name]
    return sharness.connect(agent["ws_url"], token=Path(agent["runtime_token_file"]).read_text())


async def customer(folder: Path, name: str) -> None:
    async with connect(folder, name) as endpoint:
        answers = endpoint.messages()
        for text in CUSTOMERS[name]:
            await endpoint.send("agent:shop", text)
            await (await anext(answers)).ack()


async def main(folder: Path) -> None:
    bank = Bank()
    async with connect(folder, "shop") as endpoint, asyncio.TaskGroup() as tasks:
        agent = tasks.create_task(clerk(endpoint, bank))
        await asyncio.gather(*(customer(folder, name) for name in CUSTOMERS))
        agent.cancel()
    for order, count in sorted(bank.refunds.items()):
        print(f"Refunds of order {order}: {count}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: busy_day.py STATE_FOLDER")
    asyncio.run(main(Path(sys.argv[1])))
