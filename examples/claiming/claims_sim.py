"""What `if_last` saves, measured in the simulator: python examples/claiming/claims_sim.py [RUNS]"""

import sys
from collections import Counter
from functools import partial

from claims import TASKS, WORKERS, post_tasks, worker

from sharness_sim import BoundedEventually, Cluster, Quiescence, Scenario, describe, explore


def setup(if_last, at_random, model):
    cluster = Cluster(model, ["board", *WORKERS])
    model.latency = lambda source, target: 0.01
    taken = Counter()

    def do(task):
        taken[task] += 1
        model.count("posts")
        if taken[task] == 2:
            model.count("twice")

    pick = model.random.choice if at_random else min
    for name in WORKERS:
        cluster.agent(name, partial(worker, do=do, pick=pick, if_last=if_last))
    cluster.agent("board", post_tasks)
    model.schedule("the last claims are in", "", 30, lambda: model.count("over"))
    model.declare(
        BoundedEventually("every task is taken", lambda _: len(taken) == len(TASKS), within_time=30),
        Quiescence(lambda snapshot: snapshot.counters.get("over", 0)),
    )


def main(count):
    print("if_last  picks   sends  posts  wasted posts  tasks taken twice")
    for if_last, at_random in (False, False), (False, True), (True, False), (True, True):
        report = explore(Scenario("claims", partial(setup, if_last, at_random), describe=describe), count)
        mean = {name: counted.total / count for name, counted in report.counters.items()}
        sends, posts, twice = mean["sends"] - 1, mean["posts"], mean.get("twice", 0)  # the list is one send
        picks = "random" if at_random else "first"
        print(f"{if_last!s:8} {picks:6} {sends:6.1f} {posts:6.1f} {posts - len(TASKS):13.1f} {twice:18.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
