"""An ordinary A2A client, which knows nothing of sharness. It books a table for four.

python a2a_client.py URL TOKEN_FILE
"""

import asyncio
import sys
from pathlib import Path

import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.types import Role, SendMessageRequest, TaskState


async def main(url: str, token_file: str) -> None:
    headers = {"Authorization": f"Bearer {Path(token_file).read_text().strip()}"}
    async with httpx.AsyncClient(headers=headers, timeout=600) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))
        task_id = None
        for text in "A table tonight, please.", "four":
            message = new_text_message(text, task_id=task_id, role=Role.ROLE_USER)
            async for response in client.send_message(SendMessageRequest(message=message)):
                task, task_id = response.task, response.task.id
            said = get_message_text(task.status.message) or get_artifact_text(task.artifacts[-1])
            print(TaskState.Name(task.status.state), said)


asyncio.run(main(*sys.argv[1:]))
