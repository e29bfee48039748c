"""Random SIGKILLs of endpoints, Router and Registry under load, and then a check of every copy.

    pip install '.[test]'
    python benchmarks/kills.py --kills 200

Four agents post numbered texts in two direct conversations and two groups, repeating a send under
its key until it returns. The seed fixes the victims and the pauses; the machine decides the rest.
"""

import os
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import cyclopts
import psutil
import trio

import sharness

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from real import PATIENCE, address, texts, up

NAMES = "alice", "bob", "carol", "dave"
ACTORS = *NAMES, "router", "registry"
CONVERSATIONS = ("alice", "bob"), ("carol", "dave"), ("alice", "bob", "carol"), NAMES
REPEATABLE = "pending", "interrupted", "unavailable"
KILL_PAUSE = 0.4
POST_PAUSE = 0.02


class Load:
    def __init__(self, endpoints):
        self.endpoints, self.running = endpoints, True
        self.sent = defaultdict(list)
        """By (members, author): each (post id, text) whose send returned."""
        self.received = defaultdict(list)
        """By (reader, address): each (post id, text) that the agent was given."""

    async def write(self, members, author):
        sent = self.sent[members, author]
        in_doubt = False
        while self.running or in_doubt:
            to, text = address(members, author), f"{author} {len(sent)}"
            try:
                post = await self.endpoints[author].send(to, text, key=f"{to} {text}")
                sent.append((post.post_id, text))
                in_doubt = False
            except sharness.SendError as error:
                if error.reason not in REPEATABLE:
                    raise
                in_doubt = True
            await trio.sleep(POST_PAUSE)

    async def read(self, name):
        async for delivery in self.endpoints[name].messages():
            self.received[name, delivery.address].append((delivery.post_id, delivery.text))
            await delivery.ack()

    def posts(self):
        return sum(map(len, self.sent.values()))

    def all_received(self):
        return all(
            set(sent) <= set(self.received[reader, address(members, reader)])
            for (members, author), sent in self.sent.items()
            for reader in members
            if reader != author
        )


async def kill(cluster, load, count, random):
    """Victims come in shuffled rounds, which keeps restart backoff short. Several may be down at once."""
    victims, killed, supervisor = [], Counter(), psutil.Process(cluster.process.pid)
    dead, posts = set(), 0
    while killed.total() < count:
        victims = victims or random.sample(ACTORS, len(ACTORS))
        name, pause, overlaps = victims.pop(), random.uniform(0, KILL_PAUSE), random.random() < 0.3
        with trio.fail_after(PATIENCE):
            # Most kills wait for the last victim to be back and for posts to flow, so as to hit live work.
            while not all(
                (actor := cluster.actor(each))["state"] == "running" and actor["pid"] not in dead
                for each in ((name,) if overlaps else ACTORS)
            ) or (not overlaps and load.posts() == posts):
                await trio.sleep(0.02)
        await trio.sleep(pause)
        pid = cluster.actor(name)["pid"]
        assert pid in [child.pid for child in supervisor.children()], f"{name} died by itself"
        os.kill(pid, signal.SIGKILL)
        dead.add(pid)
        killed[name] += 1
        posts = load.posts()
    return killed


def problems(load, histories):
    """`histories` holds each (post id, text), by (members, reader)."""
    for (members, reader), history in histories.items():
        where = f"{reader}'s copy of {','.join(members)}"
        if history != histories[members, members[0]]:
            yield f"{where} differs from {members[0]}'s"
        for author in members:
            if [post for post in history if post[1].startswith(author)] != load.sent[members, author]:
                yield f"{where} does not hold {author}'s posts once each and in order"
        from_others = [post for post in history if not post[1].startswith(reader)]
        if load.received[reader, address(members, reader)] != from_others:
            yield f"{where} is not what the agent received"


async def run(dir, kills, seed):
    """The Load, every history, and how often each actor was killed."""
    with up(dir, *NAMES, "--max-restarts", 10 * kills + 10) as cluster:
        for name in NAMES:  # or thousands of quick turns would be taken for a loop, and held
            (dir / "agents" / name / "policy.toml").write_text("[loop_breaker]\nenabled = false\n")
        async with cluster.connect_all(NAMES) as endpoints, trio.open_nursery() as readers:
            load = Load(endpoints)
            async with trio.open_nursery() as writers:
                for name in NAMES:
                    readers.start_soon(load.read, name)
                for members in CONVERSATIONS:
                    for author in members:
                        writers.start_soon(load.write, members, author)
                killed = await kill(cluster, load, kills, Random(seed))
                load.running = False
                writers.cancel_scope.relative_deadline = PATIENCE
            assert not writers.cancel_scope.cancelled_caught, f"sends are stuck: {cluster.json('status')}"
            with trio.move_on_after(PATIENCE):  # `problems` says what is missing
                while not load.all_received() or any(
                    cluster.actor(name)["restarts"] < killed[name]
                    or cluster.actor(name)["state"] != "running"
                    for name in ACTORS
                ):
                    await trio.sleep(0.05)
            histories = {}
            for members in CONVERSATIONS:
                for name in members:
                    posts = await trio.to_thread.run_sync(cluster.history, name, address(members, name))
                    ids = [post["post_id"] for post in posts]
                    histories[members, name] = list(zip(ids, texts(posts), strict=True))
            readers.cancel_scope.cancel()
        restarts = {name: cluster.actor(name)["restarts"] for name in ACTORS}
        assert Counter(restarts) == killed, f"an actor failed by itself: {restarts}\n{cluster.output}"
    return load, histories, killed


def main(*, kills: int = 200, seed: int = 0):
    """Exit with 1 if anything was lost, doubled or reordered."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as dir:
        load, histories, killed = trio.run(run, Path(dir), kills, seed)
    found = list(problems(load, histories))
    print(f"{kills} kills in {time.monotonic() - started:.0f} s:", dict(sorted(killed.items())))
    print(f"{load.posts()} posts, {sum(map(len, load.received.values()))} deliveries")
    print("\n".join(found) or f"Nothing lost, doubled or reordered in {len(histories)} histories or inboxes.")
    sys.exit(bool(found))


if __name__ == "__main__":
    cyclopts.run(main)
