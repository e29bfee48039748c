"""Simulated agents send and save files as real ones do."""

from random import Random

import pytest

import sharness
import sharness_sim as sim
from sharness_protocol.core import limits
from toy_models import run

DATA = Random(0).randbytes(2 * limits.FILE_CHUNK_BYTES + 1)


@pytest.mark.parametrize("size", [0, limits.FILE_CHUNK_BYTES, len(DATA)])
@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_file_arrives(size, backend):
    got = []

    async def ann(endpoint):
        await endpoint.send("agent:ben", "A file follows.")
        await endpoint.send("agent:ben", [await endpoint.upload(DATA[:size], name="a.pdf")])

    async def ben(endpoint):
        async def handle(delivery):
            got.extend([(part["media_type"], await endpoint.download(part)) for part in delivery.files])

        with pytest.raises(sharness.EndpointError, match="has no file"):
            await endpoint.download("0" * 64)
        await sharness.serve(endpoint, handle)

    def setup(model):
        cluster = sim.Cluster(model, ["ann", "ben"])
        cluster.agent("ann", ann, backend=backend)
        cluster.agent("ben", ben, backend=backend)

    assert not run(setup, 0, "mixed")[0].finding
    assert got == [("application/pdf", DATA[:size])]
