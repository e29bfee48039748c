"""Each target, the figure that bears on it, and whether it holds."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

from .load import Figures
from .results import Results

COLUMNS = "What", "Measured", "Target", "Holds"
SYSTEMS = {"bare": "the bare pattern", "synapse": "Synapse", "jetstream": "JetStream"}
_BOUNDS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    holds: str = ""


def number(value: float) -> str:
    """Three digits, or all of a whole number's."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _judge(what: str, value: float, bound: str, limit: float, unit: str, detail: str = "") -> Row:
    measured = f"{number(value)}{unit}" + (f" ({detail})" if detail else "")
    return Row(what, measured, f"{bound} {limit:g}{unit}", "yes" if _BOUNDS[bound](value, limit) else "NO")


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Round by round, since neighbouring measurements met the same noise."""
    return median(mine / other for mine, other in zip(ours, theirs, strict=True))


def _compare(what: str, rounds: Figures, peer: str, unit: str, bound: str = "", limit: float = 0) -> Row:
    what = f"{what}, against {SYSTEMS[peer]}"
    if peer not in rounds:
        return Row(what, "not installed", f"{bound} {limit:g}x" if bound else "", "skipped")
    ours, theirs = rounds["sharness"], rounds[peer]
    ratio, detail = _ratio(ours, theirs), f"{number(median(ours))} against {number(median(theirs))} {unit}"
    return (
        _judge(what, ratio, bound, limit, "x", detail) if bound else Row(what, f"{number(ratio)}x ({detail})")
    )


def _latency(figures: Figures) -> Iterator[Row]:
    for size, rounds in figures["ms"].items():
        yield _compare(f"One send, {size} members", rounds, "bare", "ms", "at most", 1.3)
    yield _compare("One send, 2 members", figures["ms"]["2"], "synapse", "ms", "at most", 0.4)
    yield _compare("One send, 2 members", figures["ms"]["2"], "jetstream", "ms")


def _throughput(figures: Figures) -> Iterator[Row]:
    for lanes, peer, least in (("16", "synapse", 15), ("256", "jetstream", 0.6)):
        rounds, what = figures["per_second"][lanes], f"{lanes} in flight"
        yield _compare(what, rounds, peer, "posts/s", "at least", least)
        kept, detail = _ratio(rounds["acknowledged"], rounds["sharness"]), median(rounds["acknowledged"])
        what += ", rate kept when the recipient acknowledges"
        yield _judge(what, kept, "at least", 0.5, "x", f"{number(detail)} posts/s")
    yield _judge("Endpoint memory, after 256 in flight", max(figures["endpoint_mib"]), "under", 120, " MiB")


def _recording(figures: Figures) -> Iterator[Row]:
    for lanes, rounds in figures["per_second"].items():
        on, off = rounds["on"], rounds["off"]
        detail = f"{number(median(on))} against {number(median(off))} posts/s"
        what = f"{lanes} in flight, rate lost to `--record`"
        yield _judge(what, 100 * (1 - _ratio(on, off)), "under", 10, "%", detail)
    yield Row(
        "Recordings of all four actors, for each post", f"{number(median(figures['kib_per_post']))} KiB"
    )


def _fairness(figures: Figures) -> Iterator[Row]:
    posts = figures["posts"]
    share = min(posts) * len(posts) / max(sum(posts), 1)
    detail = f"{number(sum(posts) / figures['seconds'])} posts/s in all"
    yield _judge(
        f"{len(posts)} authors at once: least share, against fair", share, "at least", 0.5, "x", detail
    )


def _round_trips(figures: Figures) -> Iterator[Row]:
    """Counted by how the time grows with the delay, which leaves out the time spent on work."""
    near, far = sorted(figures["ms"], key=int)
    for key, what, most in ("delivery", "a direct delivery", 1), ("send", "its send", 2):
        short, long = figures["ms"][near][key], figures["ms"][far][key]
        trips = round((long - short) / (2 * (int(far) - int(near))), 1)
        detail = f"{number(short)} ms at {near} ms each way, {number(long)} ms at {far}"
        yield _judge(f"Round trips to the Router for {what}", trips, "at most", most, "", detail)


def _far_throughput(figures: Figures) -> Iterator[Row]:
    what = f"{figures['in_flight']} in flight, at {figures['delay_ms']} ms each way"
    yield _judge(what, figures["per_second"], "at least", 120, " posts/s")


def _far_group(figures: Figures) -> Iterator[Row]:
    waits = [ms / 1e3 for ms in figures["wait_ms"]]
    what = f"{len(waits)} all posting, at {figures['delay_ms']} ms each way: each one's wait"
    yield _judge(what, max(waits), "at most", 1.8, " s", f"the quickest member's: {number(min(waits))} s")


def _crowd(figures: Figures) -> Iterator[Row]:
    posts, cpu = "first posts" if figures["first"] else "posts", figures["cpu_seconds"]
    what = f"CPU for {figures['agents']} {posts} at once, against {figures['few']} at a time"
    detail = f"{number(cpu['all'])} against {number(cpu['few'])} s"
    row = _judge(what, cpu["all"] / cpu["few"], "at most", 1.5, "x", detail)
    if unfinished := figures["agents"] - figures["finished"]:
        row = row._replace(measured=f"over {row.measured}: stopped with {unfinished} unfinished", holds="NO")
    yield row


def _catch_up(most_seconds: float, figures: Figures) -> Iterator[Row]:
    what = f"Catching up on {figures['posts']:,} posts in {figures['records']:,} records"
    row = _judge(what, figures["seconds"], "under", most_seconds, " s")
    # Too few posts can miss the target, but cannot meet it.
    yield row._replace(holds="too few posts") if figures["posts"] < 10_000 and row.holds == "yes" else row
    times = figures["meanwhile_ms"]
    detail = f"median {number(times['median'])} ms, against {number(times['after'])} ms afterwards"
    yield _judge(
        "Slowest send in another conversation meanwhile", times["worst"], "under", 500, " ms", detail
    )


def _growth(figures: Figures) -> Iterator[Row]:
    span = f"{figures['sizes']['small']:,} to {figures['sizes']['large']:,} {figures['of']}"
    for key, what, unit in (
        ("send_ms", "one send", "ms"),
        ("start_seconds", "start-up", "s"),
        ("restarted_mib", "memory after a restart", "MiB"),
        ("filled_mib", "memory after filling", "MiB"),
    ):
        small, large = figures[key]["small"], figures[key]["large"]
        detail = f"{number(median(small))} to {number(median(large))} {unit}"
        yield _judge(f"From {span}: {what}", 100 * (_ratio(large, small) - 1), "under", 20, "%", detail)
    stored = f"{figures['sizes']['large']:,} {figures['of']}"
    for what, kinds in figures["read_ms"].items():
        slowest = max(kinds, key=kinds.get)
        yield _judge(f"With {stored}: {what}", kinds[slowest], "under", 50, " ms", f"slowest kind: {slowest}")
    yield _judge(f"With {stored}: endpoint memory, with MCP in use", figures["mcp_mib"], "under", 120, " MiB")


def _recovery(figures: Figures) -> Iterator[Row]:
    what = f"Recovering {figures['conversations']:,} conversations with {figures['posts']:,} posts"
    yield _judge(what, figures["seconds"], "under", 60, " s", f"{figures['records']:,} records")
    yield _judge("Endpoint memory, at its peak in that recovery", figures["peak_mib"], "under", 150, " MiB")


def _files(figures: Figures) -> Iterator[Row]:
    what, rates, ms = f"Sending a file of {figures['file_mib']} MiB", figures["mib_per_second"], figures["ms"]
    detail = f"uploading it: {number(rates['upload'])}, saving it: {number(rates['save'])}"
    yield _judge(what, rates["send"], "at least", 50, " MiB/s", detail)
    yield _judge(
        "Extra memory in any one actor meanwhile", max(figures["extra_mib"].values()), "under", 30, " MiB"
    )
    detail = f"median {number(ms['median'])} ms, slowest {number(ms['worst'])} ms"
    yield _judge("Sends in other conversations meanwhile, 19 of 20", ms["p95"], "under", 50, " ms", detail)


def _router(figures: Figures) -> Iterator[Row]:
    yield _judge(f"One Router with {figures['agents']:,} agents", figures["mib"], "under", 300, " MiB")


def _footprint(figures: Figures) -> Iterator[Row]:
    yield _judge("Three agents up", median(figures["up_seconds"]), "under", 5, " s")
    yield _judge("`sharness send`", median(figures["send_seconds"]), "under", 0.7, " s")
    yield _judge("Three idle agents, of one core", 100 * figures["idle_cores"], "under", 1, "%")
    yield _judge("Endpoint memory, idle", figures["endpoint_mib"], "under", 120, " MiB")


_ROWS: dict[str, Callable[[Figures], Iterator[Row]]] = {
    "latency": _latency,
    "throughput": _throughput,
    "recording": _recording,
    "fairness": _fairness,
    "round-trips": _round_trips,
    "far-throughput": _far_throughput,
    "far-group": _far_group,
    "crowd": _crowd,
    "crowd-first": _crowd,
    "catch-up": partial(_catch_up, 5),
    "catch-up-unbatched": partial(_catch_up, 3),
    "posts": _growth,
    "conversations": _growth,
    "recovery": _recovery,
    "files": _files,
    "router": _router,
    "footprint": _footprint,
}


def rows(results: Results) -> Iterator[Row]:
    for part, rows_of in _ROWS.items():
        if part not in results:
            yield Row(part, "not measured")
            continue
        for row in rows_of(results[part]):
            yield row._replace(holds="quick run") if results[part]["conditions"]["quick"] else row
