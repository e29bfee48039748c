"""Files by HTTP, the Python client and the tools, between real endpoints."""

import io
import os
import socket
from hashlib import sha256
from random import Random
from types import SimpleNamespace

import httpx2
import pytest
import trio

from attached import agents
from sharness import EndpointError, SendError, ToolError
from sharness.attach.file_folder import FileFolder
from sharness.client.transfers import Transfers
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

PIECE = limits.FILE_CHUNK_BYTES
BIG = Random(0).randbytes(3 * PIECE + 1)


def web(agent):
    headers = {"Authorization": f"Bearer {agent.tokens.runtime}"}
    return httpx2.AsyncClient(base_url=f"http://127.0.0.1:{agent.port}", headers=headers, trust_env=False)


async def reason(call):
    with pytest.raises((EndpointError, Failure)) as raised:
        await call
    return raised.value.reason


async def test_files_of_any_size_arrive_and_can_be_passed_on(tmp_path):
    (tmp_path / "Devis été.PDF").write_bytes(BIG)
    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice, b.connect() as bob:
        sent = [await alice.upload(tmp_path / "Devis été.PDF")]
        assert (sent[0]["name"], sent[0]["media_type"]) == ("Devis été.PDF", "application/pdf")
        sent += [await alice.upload(BIG[:size], name="../a&b=c #1+.tar.gz") for size in (0, PIECE, 2 * PIECE)]
        assert (sent[1]["name"], sent[1]["media_type"]) == ("../a&b=c #1+.tar.gz", "application/gzip")
        await alice.send("agent:bob", [{"type": "text", "text": "here"}, *sent])
        got = await anext(bob.messages())
        assert (got.text, got.files, got.data) == ("here", sent, [])
        assert [await bob.download(part) for part in sent] == [BIG[: part["size"]] for part in sent]
        await bob.save(sent[0]["sha256"].upper(), saved := tmp_path / "saved")
        assert await reason(bob.save("0" * 64, saved)) == "unknown_file"
        assert saved.read_bytes() == BIG and not list(tmp_path.glob(".sharness-*"))
        assert await reason(bob.save(sent[0], tmp_path / "no/such")) == "invalid_path"
        assert await reason(bob.download("../ws")) == "invalid_request"
        assert await reason(alice.upload(tmp_path)) == "invalid_path"
        assert await reason(alice.upload(b"x")) == "invalid_request"
        assert await reason(alice.upload(b"x", name="a\nb")) == "invalid_content"

        await b.tool("send_message", to="agent:alice", files=sent[0] | {"name": "back.pdf"})
        assert (await anext(alice.messages())).content == [sent[0] | {"name": "back.pdf"}]
        for wrong in "/etc/passwd", [{"type": "text", "text": "x"}]:
            assert (
                await reason(b.tool("send_message", to="agent:alice", text="x", files=wrong))
                == "invalid_request"
            )
        with pytest.raises(SendError, match="file"):
            await bob.send("agent:alice", [sent[0] | {"sha256": "1" * 64}])


async def test_a_file_is_saved_where_its_path_says_and_keeps_its_readers(tmp_path, monkeypatch):
    (shared := tmp_path / "home/shared").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(shared.parent))
    async with agents(tmp_path, "alice") as (a,), a.connect() as alice:
        part = await alice.upload(b"new", name="site visit.MKV")
        assert part["media_type"] == "video/x-matroska"
        await alice.save(part, saved := tmp_path / "saved")
        assert saved.stat().st_mode & 0o777 == 0o600
        saved.chmod(0o754)
        await alice.save(part, saved)
        assert saved.stat().st_mode & 0o777 == 0o644

        found = SimpleNamespace(mcp_url=f"http://127.0.0.1:{a.port}/mcp", runtime_token=a.tokens.runtime)
        folder = FileFolder(shared, lambda: found)
        assert await reason(alice.save(part, f"{shared}/quotes/")) == "invalid_path"
        for path in "quotes/", "~/quote":
            assert await reason(folder.save(part["sha256"], path)) == "invalid_path"
        assert await folder.save(part["sha256"], "~/shared/quote") == shared / "quote"
        assert (await folder.upload("~/shared/quote"))["sha256"] == part["sha256"]
        assert list(shared.iterdir()) == [shared / "quote"]


async def test_a_hidden_link_is_closed_and_a_failed_save_leaves_no_folder(tmp_path):
    (shared := tmp_path / ".shared").mkdir()
    (shared / "quotes").mkdir()
    (shared / "empty").mkdir()
    (shared / "quotes/march").write_text("900")
    for link, target in (".link", "quotes/march"), (".folder", "quotes"), ("latest", "quotes/march"):
        (shared / link).symlink_to(target)
    before = set(shared.rglob("*"))
    async with agents(tmp_path, "alice") as (a,):
        found = SimpleNamespace(mcp_url=f"http://127.0.0.1:{a.port}/mcp", runtime_token=a.tokens.runtime)
        folder = FileFolder(shared, lambda: found)
        for path in ".link", ".folder/march", f"{shared}/.link", "quotes/../.folder/march":
            assert await reason(folder.upload(path)) == "invalid_path"
        for path in "latest", "./quotes/../latest", f"{shared}/quotes/march":
            hashed = (await folder.upload(path))["sha256"]
            assert hashed == sha256(b"900").hexdigest()

        assert await reason(folder.save(hashed, ".folder/april")) == "invalid_path"
        assert await reason(folder.save(hashed, f"new/deep/{'x' * 300}")) == "invalid_path"
        for path in "new/deep/file", "empty/deep/file":
            assert await reason(folder.save("0" * 64, path)) == "unknown_file"
        assert set(shared.rglob("*")) == before
        assert (await folder.save(hashed, "new/deep/file")).read_text() == "900"


async def test_the_routes_are_guarded_and_a_download_is_never_a_page(tmp_path, monkeypatch):
    async with agents(tmp_path, "alice") as (alice,), web(alice) as http:
        page, html = b"<script>alert(1)</script>", {"Content-Type": "Text/HTML; charset=utf-8"}
        part = (await http.put("/files?name=a.html", content=page, headers=html)).json()
        assert (part["media_type"], part["sha256"]) == ("text/html", sha256(page).hexdigest())
        got = await http.get(path := f"/files/{part['sha256']}")
        assert (got.content, got.headers["content-type"]) == (page, "application/octet-stream")
        assert (got.headers["content-disposition"], got.headers["x-content-type-options"]) == (
            "attachment",
            "nosniff",
        )
        for headers, status in ({"Authorization": "Bearer no"}, 401), ({"Origin": "http://example.com"}, 403):
            assert (await http.get(path, headers=headers)).status_code == status
            assert (await http.put("/files?name=a", content=b"x", headers=headers)).status_code == status
        for method, wrong, status in (
            ("GET", f"/files/{'0' * 64}", 404),
            ("GET", "/files/abc", 400),
            ("GET", "/files", 400),
            ("PUT", "/files", 400),
            ("PUT", "/files?name=%ff", 400),
            ("PUT", "/files?name=a&path=/etc/passwd", 400),
        ):
            assert (
                await http.request(method, wrong, content=BIG if method == "PUT" else None)
            ).status_code == status

        # Uploads that their clients cut off store nothing, and leave room for others.
        monkeypatch.setattr(limits, "UPLOADS", 1)
        head = "PUT /files?name=a HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: Bearer {alice.tokens.runtime}\r\n"
        async with await trio.open_tcp_stream("127.0.0.1", alice.port) as stream:
            await stream.send_all(f"{head}Content-Length: {len(BIG)}\r\n\r\n".encode() + BIG[:-1])
            while (await http.put("/files?name=a", content=b"x")).status_code != 503:
                await trio.sleep(0.01)
            stream.socket.shutdown(socket.SHUT_RDWR)
        async with alice.connect() as endpoint:
            await endpoint.upload(b"x", name="a")
            assert await reason(endpoint.download(sha256(BIG[:-1]).hexdigest())) == "unknown_file"
            monkeypatch.setattr(limits, "FILE_BYTES", PIECE)
            assert await reason(endpoint.upload(BIG, name="a")) == "too_large"
        assert (await http.put("/files?name=a", content=BIG)).status_code == 413


async def test_a_text_file_is_read_in_pieces_and_no_other_is(tmp_path):
    text = "é<🙂\n" * 8000
    async with agents(tmp_path, "alice") as (alice,), alice.connect() as endpoint:
        for encoding in "utf-8", "utf-8-sig", "utf-16":
            part, start, pieces = await endpoint.upload(text.encode(encoding), name="a"), 0, []
            while start is not None:
                piece = await alice.tool("read_file", sha256=part["sha256"], start=start)
                start = piece["next"]
                pieces.append(piece["text"])
            assert "".join(pieces) == text and len(pieces) > 1 and "Untrusted" in piece["notice"]
        part = await endpoint.upload(b"." * (PIECE - 1) + "é!".encode(), name="a")
        assert (await alice.tool("read_file", sha256=part["sha256"], start=PIECE - 2))["text"] == ".é!"
        with pytest.raises(ToolError, match="not UTF-8"):
            await alice.tool("read_file", sha256=(await endpoint.upload(BIG, name="a.txt"))["sha256"])


async def test_the_shared_folder_has_no_way_out(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (outside := tmp_path / "shared-not").mkdir()
    for path in outside / "secret", shared / ".env", shared / "quote.csv":
        path.write_text(path.name)
    for name, target in {
        "file": outside / "secret",
        "folder": outside,
        "new": outside / "new",
        "same": "quote.csv",
    }.items():
        (shared / name).symlink_to(target)
    os.mkfifo(shared / "pipe")
    async with agents(tmp_path, "alice") as (alice,):
        folder = FileFolder(
            shared, lambda: SimpleNamespace(mcp_url=alice.mcp_url, runtime_token=alice.tokens.runtime)
        )
        part = await folder.upload(str(shared / "same"))
        assert (await folder.save(part["sha256"], "in/deep/a.csv")).read_text() == "quote.csv"
        for path in (
            "../shared-not/secret",
            str(outside / "secret"),
            "file",
            "folder/secret",
            ".env",
            "pipe",
            "",
            "in",
            "\0",
        ):
            assert await reason(folder.upload(path)) == "invalid_path"
            assert await reason(folder.save(part["sha256"], path)) == "invalid_path"
        for path in "new", "folder/new", "quote.csv", ".git/hooks/x":
            assert await reason(folder.save(part["sha256"], path)) == "invalid_path"
        assert await reason(folder.save("0" * 64, "b.csv")) == "unknown_file"
    assert os.listdir(outside) == ["secret"] and not (shared / "b.csv").exists()


class Shaky(Transfers):
    """Its first two tries stop part of the way."""

    def __init__(self, data):
        self.data, self.stops = data, [5, 2]

    async def _put(self, pieces, part):
        self._stop(lambda _: next(pieces))
        return b"".join(pieces)

    async def _get(self, sha256, take):
        self._stop(lambda end: take(self.data[:end]))
        for at in range(0, len(self.data), 3):
            take(self.data[at : at + 3])

    def _stop(self, partly):
        if self.stops:
            partly(self.stops.pop(0))
            raise EndpointError("interrupted", "cut")


async def test_a_transfer_that_is_cut_off_is_finished_and_damage_is_noticed(autojump_clock):
    hashed = sha256(b"0123456789").hexdigest()
    assert await Shaky(b"0123456789").download(hashed) == b"0123456789"
    assert await reason(Shaky(b"0123456789").download(hashed, timeout=0)) == "interrupted"
    assert await reason(Shaky(b"0123456780").download(hashed)) == "storage"
    assert await Shaky(b"").upload(io.BytesIO(BIG), name="a") == BIG
