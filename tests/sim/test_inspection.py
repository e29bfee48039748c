"""`as_text` and `as_html`, on one scripted run that has every kind of mark."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from msgspec import Struct

from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_sim.engine.conditions import SafetyInvariant
from sharness_sim.engine.faults import Crash, Duplicate, FaultPlan, FaultPolicy, Lose, NetworkPartition
from sharness_sim.engine.run import simulate
from sharness_sim.engine.scenario import Inputs, ResourceBudget, Scenario
from sharness_sim.inspection import as_html, as_text
from sharness_sim.simulated_cluster import Cluster

HOSTILE = "</script><img src=x onerror=alert(1)>{{7*7}}[red]\x1b[2J\x9b\u202e"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Ping(Struct, frozen=True):
    number: int


class Relay:
    """Sends on whatever it is asked to, stores what it gets, and passes on a countdown."""

    def __init__(self, peer):
        self.peer = peer

    def handle(self, event, now):
        match event:
            case n.Request(_, body):
                return [n.Send(self.peer, body)]
            case n.Received(_, int(count)):
                return [n.Send(self.peer, count - 1)] if count else []
            case n.Received():
                return [n.Write(1, {b"seen": b"yes"})]
        return []


class Script:
    """Strikes with each fault at its first chance, in the order given. Otherwise takes the oldest action."""

    def __init__(self, *faults):
        self.faults = list(faults)

    def choose(self, menu):
        if self.faults and self.faults[0] in (keys := menu.keys()):
            return keys.index(self.faults.pop(0))
        return 0


def pair(model, one="a", other="b"):
    model.node(one, lambda: Relay(other))
    model.node(other, lambda: Relay(one))


def traced(setup, *faults, name="pings", **options):
    scenario = Scenario(name, setup, **options)
    return scenario, simulate(scenario, Inputs(0), Script(*faults), trace=True)


def eventful(model):
    pair(model)
    for number, time in ((1, 0), (2, 1), (3, 2.5), (2**60 + 1, 6)):
        model.request("a", Ping(number), at=time)
    model.declare(
        FaultPolicy("network", [Lose(), Duplicate()], times=2),
        FaultPlan([(2, Crash("b", 1)), (4, NetworkPartition(("a",), 1)), (7, Crash("a"))]),
        SafetyInvariant("a stays up", lambda snapshot: snapshot.is_up("a")),
    )


def hostile(model):
    def fail():
        model.record(HOSTILE, HOSTILE)
        model.count("lone \ud800")
        raise AssertionError(HOSTILE)

    pair(model, HOSTILE)
    model.facts[HOSTILE] = HOSTILE
    model.request(HOSTILE, {"type": HOSTILE, HOSTILE: [HOSTILE]})
    model.schedule(HOSTILE, HOSTILE, 1, fail)


def countdown(model):
    pair(model)
    model.request("a", 20_000)
    model.declare(FaultPlan([(0, Crash("b", 0)), (0.5, NetworkPartition(("b",)))]))
    model.latency = lambda source, target: 1e-6


@pytest.fixture(scope="module")
def short():
    return traced(eventful, "lose *>*", "duplicate *>*")


@pytest.fixture(scope="module")
def long():
    return traced(countdown, budget=ResourceBudget(actions=20_000))


@pytest.fixture(scope="module")
def nasty():
    return traced(hostile, name=HOSTILE, description=HOSTILE)


def data_of(page):
    return json.loads(re.search(r'<script id="run"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def test_text_tells_a_short_run_in_full(short):
    text = as_text(*short)
    for expected in (
        r"Signature +safety_violation: a stays up",
        r"Detail +it does not hold",
        r"fault_crash +2",
        r"! +2 s +b +crash b for 1s",
        r"lose \*>\* +lost Ping\(number=1\) from a to b",
        r"got Ping\(number=2\) again",
        rf"X +{len(short[1].decisions) - 1} +7 s +crash a",
    ):
        assert re.search(expected, text), expected
    numbers = re.findall(r"^ +[!X]? +(\d+) +[\d.]+ s", text.partition("\nSteps (")[2], re.MULTILINE)
    assert list(map(int, numbers)) == list(range(len(short[1].decisions)))


def test_text_tells_a_long_run_by_its_faults_and_last_steps(long):
    steps = as_text(*long).partition("\nSteps:")[2]
    assert "crash b" in steps and "restart b" in steps and " 19999 " in steps
    assert steps.count("deliver") == limits.INSPECT_LAST_STEPS
    assert "X" not in steps  # no one step used up the budget


def test_text_of_a_model_reaches_the_terminal_as_text(nasty):
    text = as_text(*nasty)
    assert text.replace("\n", "").isprintable()
    assert r"[red]\x1b[2J\x9b\u202e" in text
    assert "raise AssertionError(HOSTILE)" in text
    assert r"lone \ud800" in text


def test_link_faults_change_the_evidence_and_last_until_their_scope_ends():
    def setup(model, faulty):
        cluster = Cluster(model, ["alice", "bob"])
        model.agent("alice-agent", idle)
        if faulty:
            model.plan(cluster.link_faults.fault("hold", "alice", "bob", 2), 1)

    async def idle():
        pass

    assert "router-conformance (no link fault" in as_text(*traced(lambda model: setup(model, False)))
    run = traced(lambda model: setup(model, True))
    assert "fault-tolerance (a link fault" in as_text(*run)
    data = data_of(as_html(*run))
    assert data["lanes"] == ["registry", "router", "alice", "alice-agent", "bob"]
    [period] = data["periods"]
    assert (period["kind"], period["lane"]) == ("link", 4)
    assert [data["rows"][period[edge]]["time"] for edge in ("start", "end")] == ["1 s", "3 s"]


def test_page_has_each_period_and_the_fate_of_each_message(short):
    data = data_of(as_html(*short))
    time = [row["time"] for row in data["rows"]]
    assert [
        (p["kind"], data["lanes"][p["lane"]], time[p["start"]], time[p["end"]]) for p in data["periods"]
    ] == [
        ("down", "b", "2 s", "3 s"),
        ("partitioned", "a", "4 s", "5 s"),
        ("down", "a", "7 s", "7 s"),
    ]
    assert [(m["label"], len(m["arrived"]), m["lost"] is not None) for m in data["messages"]] == [
        ("Ping(number=1)", 0, True),
        ("Ping(number=2)", 2, False),
        ("Ping(number=3)", 0, True),
        (f"Ping(number={2**60 + 1})", 1, False),
    ]
    assert data["rows"][data["culprit"]]["key"] == "crash a"


def test_page_refers_to_nothing_outside_itself(short):
    page = as_html(*short).replace("http://www.w3.org/2000/svg", "")
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)
    assert "default-src 'none'" in html.unescape(page)


def test_a_setup_that_fails_is_still_explained():
    run = traced(lambda model: model.host("absent"))
    assert "no Node or agent called absent" in as_text(*run)
    assert "no Node or agent called absent" in as_html(*run)


@pytest.mark.parametrize("explain", [as_text, as_html])
def test_a_run_without_a_trace_is_refused(explain):
    scenario = Scenario("pair", pair)
    with pytest.raises(ValueError, match="trace=True"):
        explain(scenario, simulate(scenario, Inputs(0), Script()))


def test_a_run_too_long_for_a_page_is_refused(short, monkeypatch):
    monkeypatch.setattr(limits, "INSPECT_PAGE_STEPS", 5)
    with pytest.raises(ValueError, match="shrink it first"):
        as_html(*short)


PROBE = """<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((found) => found.textContent);
const click = (selector) => all(selector)[0].dispatchEvent(new MouseEvent("click", { bubbles: true }));
const press = (key, on = document.body) => {
  on.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  return texts("#step p")[0];
};
const seen = {};
%s
document.body.innerHTML = "<pre id=seen></pre>";
all("#seen")[0].textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Gives the page as Chromium leaves it, or what a `probe` saw with the security policy taken off."""
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")

    def browse(page, probe=None, address=""):
        if probe:
            page = re.sub(r"<meta http-equiv.*", "", page) + PROBE % probe
        (tmp_path / "run.html").write_text(page, encoding="utf-8")
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        flags += " --disable-component-update --disable-sync --window-size=1400,1200 --dump-dom"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        profile, url = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "run.html").as_uri() + address
        command = [CHROMIUM, *flags.split(), profile, url]
        dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120).stdout
        return json.loads(html.unescape(re.search('id="seen">(.*?)</pre>', dom)[1])) if probe else dom

    return browse


def test_in_a_browser_the_marks_are_drawn_and_the_controls_work(short, browse):
    seen = browse(
        as_html(*short),
        """
        for (const mark of ["arrow.arrived", "arrow.lost", "arrow.duplicate", "period.down", "culprit"])
          seen[mark] = all(`#diagram .${mark}`).length;
        seen.opened = texts("#step .blame");
        seen.faults = [press("f"), press("f"), press("f"), press("F")];
        click("#diagram .arrow.duplicate");
        seen.cards = texts("#step .card h4");
        seen.sender = press("ArrowLeft");
        seen.storage = [all(".dot.storage").length, press("s") && all(".dot.storage").length];
        all("#search")[0].value = "PARTITION";
        seen.found = press("Enter", all("#search")[0]);
        """,
    )
    assert seen == {
        "arrow.arrived": 2,
        "arrow.lost": 2,
        "arrow.duplicate": 1,
        "period.down": 2,
        "culprit": 1,
        "opened": ["The run failed at this step: safety_violation: a stays up"],
        "faults": ["lose *>*", "duplicate *>*", "crash b for 1s", "duplicate *>*"],
        "cards": ["Receivedevent", "Writeeffect"],
        "sender": "request a",
        "storage": [3, 0],
        "found": "partition a for 1s",
    }


def test_in_a_browser_text_of_a_model_stays_text(nasty, browse):
    probe = """
        all("#ledger")[0].dispatchEvent(new Event("toggle"));
        seen.images = all("img").length;
        for (const key of ["Home", "j", "j", "End"]) seen.images += press(key) && all("img").length;
        seen.texts = ["h1", "#lanes button", "#step .entry", "#ledger button"].map((s) => texts(s)[0]);
    """
    spelt = r"</script><img src=x onerror=alert(1)>{{7*7}}[red]\x1b[2J\x9b\u202e"
    assert browse(as_html(*nasty), probe) == {"images": 0, "texts": [spelt] * 4}


def test_in_a_browser_a_long_run_opens_at_the_linked_step_and_draws_only_what_is_in_view(long, browse):
    dom = browse(as_html(*long), address="#step=12345")
    numbers = [int(number) for number in re.findall(r'class="number"[^>]*>(\d+)<', dom)]
    assert 12345 in numbers and len(numbers) < 60
    assert '<h2 class="">Step 12345<' in dom
