"""An agent written against the released Python client: released_agent.py WS_URL TOKEN_FILE PEER KEY

It sends twice under one key, and prints the post's id, a refusal's reason, and the reply that it waits for.
"""

import json
import sys
from pathlib import Path

import trio

import sharness


async def main(url, token_file, peer, key):
    async with sharness.connect(url, token=Path(token_file).read_text()) as endpoint:
        content = [{"type": "text", "text": key}, {"type": "data", "value": {"offer": 100}}]
        sent = await endpoint.send(peer, content, key=key)
        again = await endpoint.send(peer, content, key=key)
        try:
            await endpoint.send(peer, "other words", key=key)
        except sharness.SendError as error:
            print(json.dumps({"post_ids": [sent.post_id, again.post_id], "reason": error.reason}), flush=True)
        async for delivery in endpoint.messages():
            if delivery.text == f"re: {key}":
                await delivery.ack()
                await sharness.reply(endpoint, delivery, f"thanks from {key}")
                return


trio.run(main, *sys.argv[1:])
