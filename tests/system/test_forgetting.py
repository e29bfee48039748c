"""What is forgotten is in no file of the agent's folder."""

import shutil
from datetime import UTC, datetime

from real import ok, refusal, texts, until, up


def files_with(folder, word):
    return sorted(
        path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()
    )


def test_forgetting_and_retention_leave_no_byte_behind(tmp_path):
    folder = tmp_path / "agents/ann"

    def say(name, to, text):
        return cluster.tool(name, "send_message", to=to, text=text)["post_id"]

    def found(word):
        page = until(lambda: (page := cluster.tool("ann", "search_history", query=word))["complete"] and page)
        return texts(page["posts"])

    with up(tmp_path, "ann", "ben", "cat", "--processes", 1) as cluster:
        first = say("ben", "agent:ann", "zebrafish " * 2000)
        say("ann", "agent:ben", "my zebrafish")
        before = datetime.now(UTC).isoformat()
        say("cat", "agent:ann", "a quokka that is read")
        say("ben", "agent:ann", "a wombat that is not")
        until(lambda: found("wombat") and found("quokka"))
        assert len(found("zebrafish")) == 2
        (shelf := folder / "set-aside/20300101T000000.0Z-damaged").mkdir(parents=True)
        (killed_backup := tmp_path / ".backing-up/work").mkdir(parents=True)
        for copy in shelf, shelf / "a2a.db", killed_backup:
            shutil.copy(folder / "store.db-wal", copy)
        assert {"search.db-wal", "store.db-wal"} <= set(files_with(folder, "zebrafish"))

        assert "no history" in refusal(cluster.run("forget", "--as", "ann", "agent:bem"))
        assert "empty" in refusal(cluster.run("forget", "--as", "ann", "agent:ben", "--before", ""))
        assert "or months" in refusal(cluster.run("forget", "--as", "ann", "agent:ben", "--before", "2M"))
        forgot = cluster.json("forget", "--as", "ann", "agent:ben", "--before", before)
        assert (forgot["posts"], forgot["deliveries"], forgot["posts_left"]) == (2, 1, 1)
        assert files_with(folder, "zebrafish") == [] and not killed_backup.exists()
        assert (found("zebrafish"), found("wombat")) == ([], ["a wombat that is not"])
        assert "first 2 record(s) have been forgotten" in ok(
            cluster.run("history", "--as", "ann", "agent:ben")
        )
        assert len(cluster.history("ben", "agent:ann")) == 3
        assert cluster.tool("ann", "read_log")["forgotten"] == ["agent:ben"]
        exported = cluster.tool("ann", "export_proof", address="agent:ben")
        assert (exported["posts"], exported["forgotten"]) == (1, 2)
        assert not cluster.tool("ben", "inspect_proof", proof=exported["proof"])["complete"]
        assert "forgotten" in refusal(cluster.run("proof", "--as", "ann", "agent:ben", "--post", first))
        unread = cluster.tool("ann", "read_inbox")["deliveries"]
        cluster.tool(
            "ann", "acknowledge", delivery_ids=[d["delivery_id"] for d in unread if "cat" in d["sender"]]
        )

    (folder / "policy.toml").write_text("[history]\nkeep_days = 0.000001")
    with up(tmp_path, "--processes", 1) as cluster:
        until(lambda: not (cluster.history("ann", "agent:cat") or (folder / "erasing").exists()), "retention")
        assert files_with(folder, "quokka") == []
        assert texts(cluster.tool("ann", "read_inbox")["deliveries"]) == ["a wombat that is not"]
        say("ann", "agent:cat", "an axolotl afterwards")
        assert found("axolotl") == ["an axolotl afterwards"]
