"""A cluster with its console, for the browser tests."""

import hashlib
import signal
from contextlib import contextmanager

import pytest

from real import Background, until, up
from sharness.client.tool_calls import ToolError

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script> `x` \u202egnp.exe'
SHOWN = HOSTILE.replace("\u202e", "⟨U+202E⟩")
PRINCIPAL = "<b>Evil</b> & Co"
POLICY = """\
# Mine.
[process]
deny_text = ["suspect"]
[disclose]
ask_text = ["purchase"]
deny_text = ["salary"]
"""


class Office:
    """`ann`, `ben` and `cy`. The page acts for `ann`, who has `POLICY`."""

    def __init__(self, cluster, url):
        self.cluster, self.url, self.tool = cluster, url, cluster.tool
        self.policy = cluster.dir / "agents/ann/policy.toml"

    def set_policy(self, text):
        self.policy.write_text(text)
        digest = hashlib.sha256(text.encode()).hexdigest()
        until(lambda: self.tool("ann", "status")["policy_sha256"] == digest, "the policy")

    @contextmanager
    def without(self, actor):
        """Kill an actor, and keep its supervisor from restarting it until the block ends."""
        self.cluster.process.send_signal(signal.SIGSTOP)
        try:
            self.cluster.kill(actor)
            yield
        finally:
            self.cluster.process.send_signal(signal.SIGCONT)

    def open(self, page, place):
        page.goto(f"{self.url}#/ann/{place}")

    def say(self, name, text, to="agent:ann", **more):
        """The post's id, even if it waits for approval."""
        try:
            return self.tool(name, "send_message", to=to, text=text, **more)["post_id"]
        except ToolError as error:
            assert error.details.get("waiting_for") == ["owner"], error
            return error.details["post_id"]

    def inbox(self, name):
        return self.tool(name, "read_inbox", limit=500)["deliveries"]

    def given(self, name, **fields):
        """Wait for a delivery with these fields."""
        return until(lambda: next((d for d in self.inbox(name) if fields.items() <= d.items()), None), fields)


@contextmanager
def console(dir):
    with Background("console", "--no-open", "--dir", dir) as running:
        running.url = running.expect("The console is at ")
        yield running


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGNAME", PRINCIPAL)
        cluster = up(tmp_path_factory.mktemp("office"), "ann", "ben", "cy", "--max-restarts", 100)
    with cluster, console(cluster.dir) as running:
        office = Office(cluster, running.url)
        office.set_policy(POLICY)
        yield office
        assert "Traceback" not in running.output


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, label, text=""):
    return page.get_by_role("article", name=label, exact=True).filter(has_text=text)


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()


def assert_sound(page):
    """No peer's text became an element, and nothing sticks out sideways."""
    assert page.locator("main img, main script, main b").count() == 0
    wide = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.className || e.tagName)"
    assert page.locator("html, nav, .screen, .log, .rows, .card").evaluate_all(wide) == []
