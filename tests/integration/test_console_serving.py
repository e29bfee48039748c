"""Who gets anything from the console, what it says when things stop, and the demo."""

import signal
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect

from integration.consoles import button, card, console
from real import Background, refusal, run, until, up


def ask(url, path, method="POST", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read()


def test_only_the_private_url_gets_in_and_the_page_says_what_has_stopped(tmp_path, page, monkeypatch):
    assert "there is no agent" in refusal(run("console", "--dir", tmp_path))
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f"#!{sys.executable}\nimport sys\nopen({str(opened)!r}, 'w').write(sys.argv[1])")
    opener.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(opener))
    with (
        up(tmp_path / "state", "ann", "--processes", 1) as cluster,
        Background("console", "--dir", cluster.dir) as served,
    ):
        assert "sharness console" in cluster.output
        url = served.expect("The console is at ")
        secret, port = urlsplit(url).path, urlsplit(url).port
        listening = [
            c.laddr for c in psutil.Process(served.process.pid).net_connections() if c.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", port)]
        assert "is in use" in refusal(run("console", "--port", port, "--dir", cluster.dir))

        tool, token = "api/ann/status", cluster.token("ann")
        refused = [
            ask(url, "/", "GET"),
            ask(url, "/main.js", "GET"),
            ask(url, f"/{tool}", Authorization=f"Bearer {token}"),
            ask(url, f"/{token}/{tool}"),
            ask(url, f"/%C3%A9/{tool}"),
            ask(url, secret + tool, Origin=f"http://127.0.0.1:{port + 1}"),
            ask(url, secret + tool, Origin="null"),
            ask(url, secret + tool, Host="example.org", Origin="http://example.org"),
        ]
        assert {status for status, _, _ in refused} == {403}
        assert ask(url, secret + tool)[0] == 200
        assert ask(url, secret + tool, "GET")[0] == ask(url, secret + "api/../policy/read")[0] == 400
        assert ask(url, secret + "../page_calls.py", "GET")[0] == 404
        headers = ask(url, secret, "GET")[1]
        assert "default-src 'none'" in headers["content-security-policy"] and "set-cookie" not in headers

        once, requests = until(lambda: opened.exists() and opened.read_text()), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(once)
        expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
        assert secret not in once and ask(url, urlsplit(once).path, "GET")[0] == 403
        assert [each for each in requests if not each.startswith(url)] == [once]

        cluster.stop()
        expect(page.locator("#banner")).to_contain_text("is not running")
        expect(page.get_by_role("heading", name="Nothing is running")).to_be_visible()
        assert served.stop(signal.SIGINT) == 0
        expect(page.locator("#banner")).to_contain_text("The console has stopped")

    with console(cluster.dir) as again:
        page.goto(again.url + "#/ann/policy")
        button(page, "Start from an example").click()
        button(page, "Save").click()
        expect(page.get_by_text("Saved, for when the endpoint starts")).to_be_visible()
        assert "ask_text" in (cluster.dir / "agents/ann/policy.toml").read_text()


def test_the_demo_has_something_to_decide_and_peers_who_answer(page):
    with Background("demo", "--console", "--no-open") as demo:
        page.goto(demo.expect("The console is at "))
        for label in "Approval", "Held", "Contract":
            expect(card(page, label)).to_be_visible()
        card(page, "Approval").get_by_role("link", name="bob").click()
        expect(page.get_by_role("log")).to_contain_text("The hall is free")
        button(page, "Approve and send").click()
        expect(page.get_by_role("log")).to_contain_text("Noted, thank you")
        assert demo.stop(signal.SIGINT) == 0
