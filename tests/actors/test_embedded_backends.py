"""The contract suites, on the embedded defaults."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest

from disk_contract import DiskContract
from peers import REGISTRY_KEYS, serving
from registry_contract import RegistryContract
from router_contract import RouterContract, count_into
from sharness.runtime.sqlite import SqliteDisk
from sharness_protocol.communication.router import Router


class TestSqlite(DiskContract, RegistryContract):
    @pytest.fixture
    def open_disk(self, tmp_path):
        @asynccontextmanager
        async def open_disk():
            with SqliteDisk(tmp_path / "store.db") as disk:
                yield disk

        return open_disk


class TestMemoryFeed(RouterContract):
    @pytest.fixture
    def open_routers(self):
        @asynccontextmanager
        async def open_routers(notes=None, **options):
            node = Router(REGISTRY_KEYS.signing_key, **options)
            async with serving(node, on_note=count_into(Counter() if notes is None else notes)) as url:
                yield url, url

        return open_routers
