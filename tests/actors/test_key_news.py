"""What an owner is told of a recovery."""

import pytest

from sharness.attention.key_news import news
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.losses import CAUSES


@pytest.mark.parametrize(
    ("cause", "own_posts", "over"), [("deleted", 0, False), ("deleted", 3, True), ("restored", 0, True)]
)
def test_an_empty_store_is_not_called_recovered_before_anything_has_come_back(cause, own_posts, over):
    recovery = api.Recovered(CAUSES[cause], "2026-01-01T00:00:00Z", {}, own_posts)
    [notice] = news(api.Status("agent:ann", None, True, True, [], {}, recovery=recovery), {}, 0)
    assert notice.text.startswith("Recovered: " if over else "Recovering: ")
    assert ("`sharness trust ann`" in notice.text) != over
    assert ("3 post(s)" in notice.text) == bool(own_posts)
