"""An A2A agent on the stock SDK, which does what the first word says. It prints each run."""

import asyncio
import runpy
import sys
from pathlib import Path

from a2a import helpers as h
from a2a.server.tasks import TaskUpdater
from google.protobuf.json_format import MessageToDict

example = runpy.run_path(Path(__file__).parents[2] / "examples/waking/a2a_server.py")


async def appears(path):
    while not Path(path).exists():
        await asyncio.sleep(0.02)


class Scripted(example["Restaurant"]):
    async def execute(self, context, queue):
        text = context.get_user_input()
        print("run:", text, flush=True)
        word, _, rest = text.partition(" ")
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if word == "book" or context.current_task:
            return await super().execute(context, queue)
        if word == "stall":  # before there is any task to ask about
            await appears(rest)
        if word in ("say", "stall"):
            return await queue.enqueue_event(h.new_text_message("said", context_id=context.context_id))
        if word == "crash":
            raise RuntimeError("the password is hunter2")
        await queue.enqueue_event(h.new_task_from_user_message(context.message))
        await task.start_work()
        if word == "fail":
            return await task.failed(task.new_agent_message([h.new_text_part("The kitchen is closed.")]))
        if word == "wait":
            await appears(rest)
        parts = {
            "echo": list(context.message.parts),
            "who": [
                h.new_data_part({"context": context.context_id, **MessageToDict(context.message.metadata)})
            ],
            "huge": [h.new_text_part("x" * 300_000)],
            "words": [h.new_text_part("a") for _ in range(500)],
            "file": [h.new_raw_part(b"\0\1", filename="a.bin")],
        }
        await task.add_artifact(parts.get(word) or [h.new_text_part("done")])
        await task.complete()

    async def cancel(self, context, queue):
        print("cancelled", flush=True)
        await super().cancel(context, queue)


example["serve"](Scripted(), int(sys.argv[1]))
