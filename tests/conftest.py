import pytest

pytest.register_assert_rewrite("disk_contract", "peers", "registry_contract", "router_contract", "real")


def pytest_addoption(parser):
    parser.addoption("--rewrite-transcripts", action="store_true", help="record transcripts' outputs anew")


@pytest.fixture(autouse=True, scope="session")
def _never_the_users_own_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARNESS_DIR", str(tmp_path_factory.mktemp("default-state")))
        yield


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """`sharness up alice bob carol dave`, shared. Leave every actor running, and expect others' posts."""
    from real import up

    names = "alice", "bob", "carol", "dave"
    with up(tmp_path_factory.mktemp("cluster"), *names, "--max-restarts", 1000) as running:
        yield running
