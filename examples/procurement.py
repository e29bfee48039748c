"""A buyer finds suppliers, gets quotes, sends a PDF and makes two deals: python examples/procurement.py"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import trio

import sharness
from sharness import Delivery, HarnessEndpoint, call_tool

PROFILES = {
    "forge": "Steel beams and bolts, cut to your drawings",
    "mill": "Structural steel: beams, plate and bolts",
    "bakery": "Bread and pastry for building sites",
}
PRICES = {"forge": 940, "mill": 900}
DRAWINGS = b"%PDF-1.7\n" + bytes(range(256)) * 11_719  # stands in for 3 MB of them


async def as_owner(cluster: sharness.Cluster, name: str, tool: str, **arguments: object) -> dict[str, Any]:
    """Profiles, contracts and proofs are for owners. An owner can also lend search_agents to its agent."""
    agent = cluster.agents[name]
    return await trio.to_thread.run_sync(call_tool, agent.mcp_url, agent.owner_token, tool, arguments)


def data(**value: object) -> list[dict[str, Any]]:
    return [{"type": "data", "value": value}]


async def supplier(cluster: sharness.Cluster, name: str, folder: Path) -> None:
    async def handle(delivery: Delivery) -> None:
        reply = partial(sharness.reply, endpoint, delivery, reply_to=True)
        if delivery.kind == "request":
            await sharness.answer(endpoint, delivery, PRICES[name])
        elif delivery.fields.get("event") == "proposed":  # here the owner would read the contract first
            proposal = {"address": delivery.address, "contract_id": delivery.contract_id}
            await as_owner(cluster, name, "accept_contract", **proposal)
        elif delivery.files:
            path = folder / f"{delivery.post_id}.pdf"  # the file's own name is only its sender's words
            await endpoint.save(delivery.files[0], path)
            await reply(f"We can cut to those drawings, all {path.stat().st_size:,} bytes of them.")
        elif delivery.kind == "message" and delivery.thread == "bolts":
            await reply("The bolts are 2 each, and ship today.")
        elif delivery.kind == "message" and "offer" in delivery.data[0]:
            await reply(data(offer=(delivery.data[0]["offer"] + PRICES[name]) // 2))

    async with cluster.connect(name) as endpoint:
        await sharness.serve(endpoint, handle)


async def until(endpoint: HarnessEndpoint, **fields: object) -> Delivery:
    """The next delivery that has these fields."""
    async for delivery in endpoint.messages():
        await delivery.ack()
        if fields.items() <= delivery.fields.items():
            return delivery
    raise RuntimeError("the inbox has ended")


async def buy(cluster: sharness.Cluster, buyer: HarnessEndpoint, folder: Path) -> None:
    found = await as_owner(cluster, "buyer", "search_agents", query="steel beam")
    names = [each["address"].removeprefix("agent:") for each in found["agents"]]
    print("Suppliers:", ", ".join(names))

    # In a gather, only the buyer sees the quotes.
    question = "Your price for one beam?"
    quotes = await sharness.ask(buyer, f"group:{','.join(names)}", question, schema={"type": "integer"})
    best = min(quotes.answers, key=quotes.answers.__getitem__)
    print(f"Best quote: {quotes.answers[best]} from {best}")

    (folder / "drawings.pdf").write_bytes(DRAWINGS)
    drawings = await buyer.upload(folder / "drawings.pdf")
    sent = await buyer.send(best, [{"type": "text", "text": "Can you cut these?"}, drawings], thread="beams")
    print("Beams:", (await until(buyer, reply_to=sent.post_id)).text)

    terms = {"contract": "negotiation", "cast": {"proposer": ["agent:buyer"]}, "thread": "beams"}
    await as_owner(cluster, "buyer", "propose_contract", address=best, **terms)
    await until(buyer, event="in_force")
    sent = await buyer.send(best, data(offer=800), thread="beams")
    counter = await until(buyer, reply_to=sent.post_id)
    print("Beams: offered 800, and was asked", counter.data[0]["offer"])

    # The contract governs its own thread, and leaves the other deal free.
    try:
        await buyer.send(best, "We also need 500 bolts.", thread="beams")
    except sharness.SendError as error:
        print("Beams: talk of bolts is", error.reason)
    sent = await buyer.send(best, "We also need 500 bolts.", thread="bolts")
    print("Bolts:", (await until(buyer, reply_to=sent.post_id)).text)

    await sharness.reply(buyer, counter, data(accept=True), reply_to=True)
    print("Beams:", (await until(buyer, event="ended")).text)

    # `sharness verify beams.json --file drawings.pdf` checks both, for anyone.
    exported = await as_owner(cluster, "buyer", "export_proof", address=best, thread="beams", as_text=True)
    (folder / "beams.json").write_text(exported["proof"], encoding="utf-8")
    print("The proof of that deal names the drawings:", drawings["sha256"] in exported["proof"])


async def main(folder: Path) -> None:
    async with (
        sharness.open_cluster(["buyer", *PROFILES], folder / "state") as cluster,
        cluster.connect("buyer") as buyer,
        trio.open_nursery() as nursery,
    ):
        for name, about in PROFILES.items():
            await as_owner(cluster, name, "set_profile", about=about)
            nursery.start_soon(supplier, cluster, name, folder)
        await buy(cluster, buyer, folder)
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary))
