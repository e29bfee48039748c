"""Each screen and action of the console, in Chromium, on a real cluster."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import trio
from playwright.sync_api import expect

from integration.consoles import HOSTILE, POLICY, PRINCIPAL, SHOWN, assert_sound, button, card, confirm
from real import ok, texts, until

GROUP = "group:ann,ben,cy"
AS_IF_MINUTES_LATER = """() => {
  const stuck = { kind: "stuck", subject: "stuck", count: 1, addresses: ["agent:ben"], text: "" };
  const real = fetch;
  fetch = async (url, options) => {
    if (url !== "api/state") return real(url, options);
    const state = await (await real(url, options)).json();
    state.agents.ann.notices.push(stuck);
    return Response.json(state);
  };
}"""


def write(page, text):
    page.get_by_label("Write as ann").fill(text)
    page.keyboard.press("Enter")


def certified(page, text):
    return page.locator("[data-post]").filter(has_text=text)


def test_empty_screens_say_what_to_do(office, page):
    page.goto(office.url)
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
    for name, advice in ("Chats", "No chats yet"), ("Decisions", "Nothing has been"), ("Proofs", "No proof"):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", name=advice)).to_be_visible()


def test_approving_and_rejecting(office, page):
    page.goto(office.url)
    data = '{"2": 12345678901234567891, "1": 0}'
    order = office.say("ann", f"purchase {HOSTILE}", "agent:ben", data=data)
    yacht = office.say("ann", "purchase a yacht" + "\n" * 40 + "and an island", "agent:ben")
    expect(card(page, "Approval", SHOWN)).to_contain_text("12345678901234567891")
    expect(card(page, "Approval", "yacht")).to_contain_text("and an island")
    expect(page).to_have_title("(2) Needs you · sharness")
    assert_sound(page)
    button(card(page, "Approval", SHOWN), "Approve and send").dblclick()
    assert office.given("ben", post_id=order)["content"][1]["value"] == json.loads(data)
    button(card(page, "Approval", "yacht"), "Reject").click()
    office.given("ann", post_id=yacht, reason="blocked")
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()


def test_a_file_is_a_download_and_never_a_page(office, page, tmp_path):
    (path := tmp_path / "<b>offer\u202e.html").write_text(HOSTILE)
    office.cluster.json("send", "--as", "cy", "agent:ann", "--file", path)
    office.open(page, "chats/agent:cy")
    with page.expect_download() as started:
        button(certified(page, "<b>offer⟨U+202E⟩.html"), "Download").click()
    assert started.value.path().read_text() == HOSTILE and "\u202e" not in started.value.suggested_filename
    assert_sound(page)
    direct = page.request.get(f"{office.url}files/ann/{sha256(HOSTILE.encode()).hexdigest()}").headers
    assert (direct["content-type"], direct["content-disposition"]) == (
        "application/octet-stream",
        "attachment",
    )
    assert "has no file" in page.request.get(f"{office.url}files/ann/{'0' * 64}").json()["message"]


def test_held_posts_and_their_decisions(office, page):
    ids = [office.say("ben", f"suspect {number} {HOSTILE}") for number in range(4)]
    office.open(page, "chats/agent:ben")
    expect(certified(page, "suspect 0")).to_contain_text("Held")
    page.get_by_role("link", name="Review them").click()
    expect(card(page, "Held", SHOWN)).to_have_count(4)
    assert_sound(page)
    button(card(page, "Held", "suspect 0"), "Drop").click()
    expect(card(page, "Held")).to_have_count(3)
    button(card(page, "Held", "suspect 1"), "Release").click()
    expect(page.get_by_text("2 posts are held in all")).to_be_visible()
    button(page, "Release all").click()
    confirm(page, "Release")
    office.given("ann", post_id=ids[3])
    ids += [office.say("ben", "suspect again") for _ in range(2)]
    expect(card(page, "Held", "again")).to_have_count(2)
    button(page, "Drop all").click()
    confirm(page, "Drop")
    expect(card(page, "Held")).to_have_count(0)
    assert [each["post_id"] for each in office.inbox("ann") if each["post_id"] in ids] == ids[1:4]

    page.get_by_role("link", name="Decisions").click()
    page.keyboard.press("/")
    page.get_by_role("searchbox").fill("released ben")
    expect(page.locator(".decision")).to_have_count(3)


def test_writing_by_keyboard_and_reading_live(office, page):
    office.say("ben", "another chat")
    office.open(page, "chats")
    button(page, "New chat").click()
    page.keyboard.type("nobody\n")
    expect(page.get_by_role("dialog")).to_contain_text("No agent is called nobody")
    page.get_by_role("dialog").get_by_role("textbox").fill("Cy, agent:ben")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No posts yet")).to_be_visible()
    page.keyboard.type("one\ntwo")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("lines\n")
    expect(certified(page, "lines")).to_be_visible()
    assert texts(office.cluster.history("ann", GROUP)) == ["one", "two\nlines"]
    expect(page.locator(".post")).to_have_count(2)

    office.say("cy", HOSTILE + "W" * 5000 + " the end", GROUP)
    button(certified(page, SHOWN), "Show the rest").click()
    expect(certified(page, SHOWN)).to_contain_text("the end")
    assert_sound(page)

    page.get_by_label("Write as ann").fill("a draft")
    page.keyboard.press("Alt+ArrowDown")
    expect(page.get_by_role("heading", name="ben", exact=True)).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Write as ann")).to_have_value("a draft")


def test_a_post_that_fails_is_kept_with_its_reason(office, page):
    office.open(page, "chats/agent:ben")
    write(page, "my salary")
    expect(page.locator(".unsent")).to_contain_text("Not sent")
    button(page, "Edit").click()
    expect(page.get_by_label("Write as ann")).to_have_value("my salary")
    write(page, "purchase a pen")
    button(card(page, "Approval", "a pen"), "Reject").click()
    expect(page.locator(".unsent")).to_contain_text("rejected")
    button(page, "Try again").click()
    button(card(page, "Approval", "a pen"), "Approve and send").click()
    expect(certified(page, "a pen")).to_have_count(1)
    button(page, "Add data").click()
    page.keyboard.type("{oops\n")
    expect(page.locator(".unsent")).to_contain_text("not JSON")
    button(page, "Discard").click()
    expect(page.locator(".unsent")).to_have_count(0)


def test_trying_again_sends_a_refused_post_and_keeps_a_doubt(office, page):
    office.open(page, "chats/agent:ben")
    office.tool("ben", "block_agent", agent="ann")
    write(page, "let me in")
    expect(page.locator(".unsent")).to_contain_text("refused")
    office.tool("ben", "unblock_agent", agent="ann")
    button(page, "Try again").click()
    expect(certified(page, "let me in")).to_have_count(1)

    failures = [{"reason": reason, "message": reason} for reason in ("unavailable", "interrupted")]
    page.route("**/api/ann/send", lambda route: route.fulfill(status=400, json=failures.pop()))
    write(page, "perhaps")
    with page.expect_response(lambda _: not failures):
        button(page, "Try again").click()
    expect(page.locator(".unsent")).to_contain_text("It may not have been sent")
    button(page, "Discard").click()


def test_polls(office, page):
    office.open(page, f"chats/{GROUP}")
    asking = {"to": GROUP, "kind": "all_gather", "deadline_seconds": 600}
    poll = office.tool("ben", "ask_group", text="Which?", schema={"enum": [2**53 + 1, HOSTILE]}, **asking)
    office.given("cy", post_id=poll["post_id"])
    office.tool("cy", "answer_request", operation_id=poll["post_id"], value=HOSTILE)
    expect(certified(page, "Which?")).to_contain_text("1 of 2 agents replied")
    button(page, "Answer").click()
    confirm(page, "Send")
    expect(certified(page, "Which?").locator(".option")).to_have_text([f"{2**53 + 1}ann", f"{SHOWN}cy"])
    assert office.given("ben", kind="result")["outcomes"]["agent:ann"]["value"] == 2**53 + 1
    assert_sound(page)

    office.tool("ben", "ask_group", text="How many?", **asking)
    button(page, "Decline").click()
    page.keyboard.type("No idea\n")
    expect(certified(page, "ann declines to answer")).to_contain_text("No idea")


def test_contracts(office, page):
    page.goto(office.url)
    terms = {"address": "agent:ann", "contract": "negotiation", "cast": {"responder": ["cy"]}}
    for verb in "Reject", "Accept":
        office.tool("cy", "propose_contract", **terms)
        button(card(page, "Contract", "cy proposes “negotiation”"), verb).click()
        expect(card(page, "Contract")).to_have_count(0)
    office.open(page, "chats/agent:cy")
    expect(page.locator(".contract > summary")).to_contain_text("State: openingTurn: ann")
    button(page, "Add data").click()
    page.keyboard.type('{"offer": 5}\n')
    expect(page.locator(".contract > summary")).to_contain_text("State: offeredTurn: cy")
    page.locator(".contract > summary").click()
    button(page, "End the contract").click()
    confirm(page, "Move to end it")
    expect(certified(page, "ann moves to end the contract")).to_be_visible()
    office.given("cy", event="ending")
    office.tool("cy", "end_contract", address="agent:ann")
    expect(page.locator(".contract")).to_have_count(0)


def test_threads_and_their_contracts(office, page):
    office.open(page, "chats/agent:ben")
    first = office.say("ben", "Which hall?", thread="venue")
    expect(certified(page, "Which hall?")).to_contain_text("# venue")
    page.get_by_role("log").focus()
    page.keyboard.press("ArrowUp")
    page.keyboard.type("rThe large one\n")
    expect(certified(page, "The large one")).to_contain_text("# venueben: Which hall?")
    assert office.given("ben", reply_to=first)["thread"] == "venue"

    office.tool("ben", "propose_contract", address="agent:ann", contract="round-robin", thread="agenda")
    office.open(page, "attention")
    button(card(page, "Contract", "# agenda"), "Accept").click()
    office.open(page, "chats/agent:ben")
    page.locator(".contract > summary").filter(has_text="# agenda").click()
    assert_sound(page)
    button(page, "End the contract").click()
    confirm(page, "Move to end it")
    office.given("ben", event="ending")
    office.tool("ben", "end_contract", address="agent:ann", thread="agenda")
    expect(page.locator(".contract")).to_have_count(0)


def test_exporting_and_verifying_a_proof(office, page, tmp_path):
    office.say("ben", "to begin")
    office.say("ben", "his salary")
    office.say("ben", f"I promise {HOSTILE}")
    office.open(page, "chats/agent:ben")
    button(page, "Export proof").click()
    with page.expect_download():
        confirm(page, "Export")
    expect(page.locator(".toast")).to_contain_text("The policy kept out 1 post")
    page.get_by_role("log").focus()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        confirm(page, "Export")
    download.value.save_as(file := tmp_path / "<img src=x>.json")

    page.get_by_role("link", name="Proofs").click()
    page.get_by_label("Proof file").set_input_files(file)
    for text in "1 post, from only part", SHOWN, PRINCIPAL, "<img src=x>.json":
        expect(card(page, "Valid")).to_contain_text(text)
    assert_sound(page)
    (forged := tmp_path / "forged.json").write_text(file.read_text().replace("I promise", "I refuse"))
    page.get_by_label("Proof file").set_input_files(forged)
    expect(card(page, "Not valid")).to_be_visible()


def test_the_directory_and_blocking(office, page):
    office.tool("cy", "set_profile", about="I <b>print</b> posters")
    office.open(page, "directory")
    expect(card(page, "cy")).to_contain_text("I <b>print</b> posters")
    expect(card(page, "cy")).to_contain_text(PRINCIPAL)
    fingerprint = card(page, "cy").locator(".fingerprint").inner_text().replace(" ", "")
    assert fingerprint == office.tool("cy", "status")["card"]["id"]
    button(page, "Block cy").click()
    confirm(page, "Block")
    expect(card(page, "cy")).to_contain_text("Blocked")
    assert "agent:cy" in office.policy.read_text()
    button(page, "Unblock cy").click()
    expect(button(page, "Block cy")).to_be_visible()
    page.get_by_role("searchbox").fill("ben")
    expect(page.get_by_role("article")).to_have_count(1)
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(page.get_by_role("heading", name="ben", exact=True)).to_be_visible()


def test_editing_the_policy(office, page):
    office.set_policy(POLICY)
    office.open(page, "policy")
    box = page.get_by_role("textbox", name="Policy")
    expect(box).to_have_value(POLICY)
    box.fill(POLICY.replace("ask_text", "ask_txt"))
    expect(page.locator(".gutter .wrong")).to_have_text("5")
    expect(page.locator(".verdict")).to_contain_text("did you mean ask_text?")
    button(page, "Save").click()
    expect(page.locator(".verdict")).to_contain_text("Not saved: line 5")
    assert office.policy.read_text() == POLICY

    box.fill(edited := POLICY.replace('"purchase"', '"purchase", "lease"'))
    page.get_by_label("Text", exact=True).fill("a suspect lease")
    page.keyboard.press("Enter")
    expect(page.locator(".gates .tag")).to_have_text(["allowed", "held", "allowed", "asked"])
    page.keyboard.press("Control+s")
    expect(page.get_by_text("In force", exact=True)).to_be_visible()
    assert office.policy.read_text() == edited

    box.fill("# an edit that is overtaken")
    office.set_policy(POLICY)
    button(page, "Save").click()
    expect(page.locator(".verdict")).to_contain_text("changed elsewhere")
    button(page, "Discard changes").click()
    confirm(page, "Discard")
    expect(box).to_have_value(POLICY)

    office.policy.write_text("[sign")
    page.get_by_role("link", name="Needs you").click()
    card(page, "Problem", "not valid TOML").get_by_role("link", name="Edit the policy").click()
    expect(page.locator(".gutter .wrong")).to_have_text("1")
    office.set_policy(POLICY)


def test_a_long_conversation_is_searched_and_scrolled_with_few_posts_in_the_page(office, page):
    async def flood():
        async with office.cluster.connect("cy") as cy:
            await cy.send("agent:ann", f"a needle {HOSTILE}")
            async with trio.open_nursery() as nursery:
                for number in range(450):
                    nursery.start_soon(cy.send, "agent:ann", f"straw {number}")

    until(lambda: not office.tool("cy", "list_contracts", address="agent:ann")["in_force"])
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
        pool.submit(trio.run, flood).result()
    office.open(page, "chats")
    page.get_by_role("searchbox").fill("straw")
    button(page, "More posts").click()
    expect(page.locator(".row mark")).to_have_count(40)
    page.get_by_role("searchbox").fill("Needle")
    page.locator(".row").filter(has_text="needle").click()
    expect(page.locator(".sought")).to_be_in_viewport()
    expect(page.locator(".sought")).to_contain_text(SHOWN)
    button(page, "Jump to the latest").click()
    expect(button(page, "Later posts")).to_have_count(0)

    def scroll_up():
        page.get_by_role("log").evaluate("log => log.scrollTop = 0")
        return certified(page, "a needle").count()

    until(scroll_up, "the first post")
    shown = page.locator("[data-post]").evaluate_all("all => all.map(each => each.dataset.post)")
    history = office.tool("ann", "read_history", address="agent:cy", events=True, limit=500)["posts"]
    assert len(shown) == 300 and "".join(shown) in "".join(post["post_id"] for post in history)


def test_an_unsent_post_can_be_taken_back(office, page):
    office.open(page, "chats/agent:ben")
    with office.without("router"):
        expect(page).to_have_title(re.compile(r"^\(3\)"))  # each endpoint has noticed
        write(page, "first try")
        write(page, "second try")
        button(page.locator(".unsent").filter(has_text="second try"), "Take back").click()
        expect(page.locator(".unsent")).to_have_text(["first tryWaiting for the RouterTake back"])
        page.evaluate(AS_IF_MINUTES_LATER)
        page.get_by_role("navigation").get_by_role("link", name="Needs you").click()
        expect(card(page, "Problem", "Router")).to_have_count(3)
        expect(card(page, "Stuck", "first try")).to_contain_text("Take back")
    office.open(page, "chats/agent:ben")
    expect(certified(page, "first try")).to_be_visible()
    assert texts(office.cluster.history("ann", "agent:ben"))[-1] == "first try"


def test_an_endpoint_that_is_down_is_shown_as_down_and_then_catches_up(office, page):
    office.say("ann", "purchase a desk", "agent:ben")
    office.open(page, "chats/agent:ben")
    expect(card(page, "Approval", "a desk")).to_be_visible()
    with office.without("ann"):
        expect(page.locator("#banner")).to_contain_text("No answer from ann")
        write(page, "into the void")
        expect(page.locator(".unsent")).to_contain_text("Not sent")
    expect(page.locator("#banner")).to_be_hidden()
    button(page, "Try again").click()
    expect(certified(page, "into the void")).to_have_count(1)
    button(page, "Approve and send").click()
    expect(certified(page, "a desk")).to_have_count(1)
    page.get_by_role("link", name="Health").click()
    expect(card(page, "ann")).to_contain_text(re.compile("running.*Restarts1.*killed by signal 9"))
    expect(card(page, "Router")).to_contain_text("running")


def test_a_frozen_endpoint_is_shown_as_silent(office, page):
    office.open(page, "decisions")
    expect(page.get_by_role("heading", name="Decisions")).to_be_visible()
    os.kill(pid := office.cluster.actor("ann")["pid"], signal.SIGSTOP)
    try:
        expect(page.locator("#banner")).to_contain_text("too busy to answer")
    finally:
        os.kill(pid, signal.SIGCONT)
    expect(page.locator("#banner")).to_be_hidden()


def test_every_screen_fits_a_phone(office, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    office.say("ben", "to both", "group:ann,cy")
    office.say("cy", "suspect " + "W" * 300)
    page.goto(office.url)
    drawn = {"Needs you": "article", "Directory": "article", "Policy": ".tag", "Decisions": ".decision"}
    for name, part in (drawn | {"Proofs": ".empty", "Health": "article", "Chats": ".row"}).items():
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()
        expect(page.locator(f"main {part}").first).to_be_visible()
        assert_sound(page)
    page.locator(".row").first.click()
    expect(certified(page, "WWW")).to_be_in_viewport()
    assert_sound(page)
    page.get_by_role("link", name="Back to the chats").click()
    page.get_by_label("Agent").select_option("ben")
    expect(page.locator(".row").filter(has_text="ann, cy")).to_be_visible()


def test_forgotten_posts_leave_the_page(office, page):
    office.say("ben", "forget me")
    office.open(page, "chats/agent:ben")
    expect(certified(page, "forget me")).to_be_visible()
    office.say("ben", "and me")
    until(lambda: office.tool("ann", "forget_posts", address="agent:ben")["posts_left"] <= 1)
    expect(page.get_by_text("Earlier posts are forgotten")).to_be_visible()
    expect(certified(page, "forget me")).to_have_count(0)


def test_trusting_a_replaced_key(office, page):
    office.say("cy", "with the first key")
    invitation = ok(office.cluster.run("invite", "cy", "--principal", PRINCIPAL, "--replace"))
    ok(office.cluster.run("join", invitation))
    page.goto(office.url)
    mine = card(page, "New key", "Trust it for ann")
    expect(mine).to_contain_text("replaced the key of cy")
    shown = mine.locator(".fingerprint").first.inner_text()
    assert_sound(page)
    button(mine, "Trust it for ann").click()
    confirm(page, "Trust")
    expect(card(page, "News", "the new one is trusted")).to_be_visible()
    [key] = office.tool("ann", "status")["keys"]
    assert key["trusted"] and key["fingerprint"] == shown.replace(" ", "")
    page.get_by_role("link", name="Directory").click()
    expect(card(page, "cy", "Key replaced")).to_contain_text(shown)
