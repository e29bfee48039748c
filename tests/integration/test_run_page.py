"""The page of `sharness-sim inspect --html`, in Chromium."""

import re
from functools import cache

import pytest
from playwright.sync_api import expect

import traced_runs as runs
from sharness_sim import ResourceBudget
from sharness_sim.inspection import as_html

RUNS = {
    "short": lambda: runs.traced(runs.eventful, "lose *>*", "duplicate *>*"),
    "long": lambda: runs.traced(runs.countdown, budget=ResourceBudget(actions=5000)),
    "nasty": lambda: runs.traced(runs.hostile, name=runs.HOSTILE, description=runs.HOSTILE),
    "lunch": lambda: runs.of_cluster(runs.lunch),
    "liar": lambda: runs.of_cluster(runs.with_a_liar),
    "retrying": lambda: runs.of_cluster(runs.retrying),
}
SPELT = r"</script><img src=x onerror=alert(1)>{{7*7}}[red]\x1b[2J\x9b\u202e"


@cache
def html_of(name, agents):
    return as_html(*RUNS[name](), agents=agents)


@pytest.fixture
def visit(page, tmp_path):
    def visit(name, address="", agents=False):
        (tmp_path / "run.html").write_text(html_of(name, agents), encoding="utf-8")
        page.goto((tmp_path / "run.html").as_uri() + address)

    return visit


def press(page, *keys):
    """What the panel then says of the chosen step."""
    for key in keys:
        page.keyboard.press(key)
    return page.inner_text("#step")


def search(page, words):
    page.fill("#search", words)
    return press(page, "Enter", "Escape")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_marks_are_drawn_and_the_controls_work(page, visit):
    page.set_viewport_size({"width": 1400, "height": 1200})
    visit("short")
    marks = {"arrow.arrived": 2, "arrow.lost": 2, "arrow.duplicate": 1, "period.down": 2, "culprit": 1}
    assert {mark: page.locator(f"#diagram .{mark}").count() for mark in marks} == marks
    assert "The run failed at this step: safety_violation: a stays up" in press(page)
    assert "the network dropped it" in press(page, "f")
    assert "crash b for 1s" in press(page, "f", "f")
    assert "duplicate *>*" in press(page, "F")
    assert "Ping(number=2)" in search(page, "again")
    assert "request a" in press(page, "ArrowLeft")
    assert page.locator(".dot.storage").count() == 3
    press(page, "s")
    assert page.locator(".dot.storage").count() == 0


def test_a_message_shows_what_it_carries_and_why_it_was_lost(page, visit):
    visit("lunch")
    assert "dave crashed, which closed the connection" in search(page, "closed the connection")
    assert re.search(r"record \w+ by alice: “Lunch at noon\?”", page.inner_text("#step .carried"))
    assert {"h3", "r1", "PROPOSE", "ACTION", "DURABLE"} <= set(texts(page, "#meanings dt"))


def test_a_click_on_a_post_lights_its_whole_path(page, visit):
    page.set_viewport_size({"width": 1280, "height": 2000})
    visit("lunch")
    search(page, "sends lunch")
    page.click("#diagram .pill:has-text('sends “Lunch')")
    assert page.locator("#diagram .arrow.lit").count() > 10 and page.locator("#diagram .arrow.dim").count()
    steps = [line.split()[0] for line in texts(page, "#post li button")]
    assert steps[:2] == ["sends", "lost"] and {"got", "acknowledges"} <= set(steps)
    assert steps.count("committed") == 4
    page.click("#alone")
    assert not page.locator("#diagram .arrow.dim").count()
    assert {re.search(r"h\d|page", label)[0] for label in texts(page, "#diagram .label")} <= {"h1", "page"}
    press(page, "Escape")
    expect(page.locator("#lit")).to_be_hidden()
    assert not page.locator("#diagram .dim, #diagram .lit").count()
    page.click("#posts .chip:has-text('Where?')")
    assert texts(page, "#post li.commit button") == ["committed h2: 2 posts"] * 4


def test_the_arrow_keys_follow_a_post_through_the_router_to_its_commit_and_back(page, visit):
    visit("lunch")
    search(page, "sends lunch")
    seen = "".join(press(page, "ArrowRight") for _ in range(7))
    assert re.search(r"PROPOSE.*router → bob.*ACTION.*DURABLE.*committed h1", seen, re.DOTALL)
    assert any("sends “Lunch at noon?”" in press(page, "ArrowLeft") for _ in range(30))


def test_a_faulty_member_and_its_lies_are_marked(page, visit):
    visit("liar")
    assert texts(page, "#lanes .liar") == ["davefaulty"]
    assert "lie: " in press(page, "f")
    assert page.locator("#diagram .dot.lie").count() and page.locator("#diagram .arrow.lying").count()


def test_back_undoes_each_jump_and_a_stretch_of_steps(page, visit):
    visit("lunch")
    fault = press(page, "f")
    further = press(page, "j", "j", "j")
    press(page, "a")
    page.go_back()
    expect(page.locator("#agents")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#step")).to_have_text(further, use_inner_text=True)
    page.go_back()
    expect(page.locator("#step")).to_have_text(fault, use_inner_text=True)
    page.go_back()
    expect(page.locator("#step")).to_contain_text("Click a step")


def test_keys_scroll_the_panel_and_a_new_step_brings_it_back(page, visit):
    visit("lunch")
    tops = []
    for key in ("f", "J", "Shift+ArrowDown", "K", "j"):
        press(page, key)
        tops.append(page.locator("#panel").evaluate("panel => panel.scrollTop"))
    assert tops == [0, 120, 240, 120, 0]


def test_the_search_outlasts_escape_and_messages_are_filtered_by_kind(page, visit):
    visit("lunch")
    first = search(page, "durable")
    assert page.input_value("#search") == "durable"
    assert press(page, "n") != first and page.inner_text("#found").startswith("2 of ")
    assert press(page, "N") == first
    press(page, "Home")
    page.select_option("#only", "ACTION")
    labels = texts(page, "#diagram .label")
    assert len(labels) > 10 and all("ACTION" in label for label in labels)


def test_the_agents_view_folds_a_loop_that_a_click_unfolds(page, visit):
    visit("retrying", agents=True)
    assert texts(page, "#lanes button:visible") == ["clinic-agent", "ann-agent"]
    assert not page.locator("#diagram .arrow").count()
    assert texts(page, "#diagram .pill.choice") == ["chose slot: 09:00"]
    assert "repeats 19 more times" in texts(page, "#diagram .fold")[0]
    page.click("#diagram [data-fold]")
    assert len(texts(page, "#diagram .pill.choice")) > 10
    page.click("#refold")
    assert len(texts(page, "#diagram .pill.choice")) == 1
    press(page, "a", "End")
    assert page.locator("#diagram .fold").count() == 1 and page.locator("#diagram .arrow").count()


def test_on_a_narrow_screen_nothing_goes_without_a_sign(page, visit):
    page.set_viewport_size({"width": 640, "height": 800})
    visit("retrying")
    whole = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    assert page.locator(".finding").evaluate(whole) and page.locator("html").evaluate(whole)
    bar, words = (page.locator(f".ending {part}").bounding_box() for part in ("rect", "text"))
    assert words["width"] < bar["width"]
    expect(page.locator(".finding")).to_contain_text("it was taken each time")
    visit("lunch")
    search(page, "sends lunch")
    assert any(text.endswith("…") for text in texts(page, "#diagram .pill.post text"))
    assert "+1" in texts(page, "#diagram .more")
    assert "sends “Lunch at noon?” to group:bob,carol,dave" in texts(page, ".band.selected title")[0]


def test_text_of_a_model_or_a_post_stays_text(page, visit):
    visit("nasty")
    page.click("#ledger summary")
    expect(page.locator("#ledger button")).to_have_text(SPELT)
    assert [texts(page, part)[0] for part in ("h1", "#lanes button", "#step .entry")] == [SPELT] * 3
    assert not page.locator("img").count()
    visit("lunch")
    page.click("#posts .chip:has-text('script')")
    assert texts(page, "#post .text") == [SPELT] and not page.locator("img").count()


def test_a_long_run_opens_at_the_linked_step_and_draws_only_what_is_in_view(page, visit):
    visit("long", "#step=2345")
    numbers = texts(page, "#diagram .number")
    assert "2345" in numbers and len(numbers) < 60
    assert press(page).startswith("Step 2345")
