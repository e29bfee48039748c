"""`sharness send --no-wait`."""

from real import ok, refusal, texts, until, up


def test_a_send_that_does_not_wait_succeeds_once_its_post_is_stored(tmp_path):
    with up(tmp_path, "ann", "ben", "--processes", 1) as running:
        send = "send", "--as", "ann", "--no-wait"
        queued = running.json(*send, "agent:ben", "one", "--key", "k")
        assert queued["post_id"] in ok(running.run(*send, "agent:ben", "one", "--key", "k"))
        assert texts(until(lambda: running.history("ben", "agent:ann"))) == ["one"]
        assert "nobody" in refusal(running.run(*send, "agent:nobody", "two"))
