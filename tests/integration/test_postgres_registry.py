"""The Registry on PostgreSQL: the contracts, several processes, and moving over from SQLite."""

import shutil
import signal
from functools import partial

import psutil
import pytest
import trio
import trustme

from disk_contract import DiskContract
from hub import Service, metrics, ready
from real import ok, refusal, run, until
from registry_contract import RegistryContract, application, asking, race
from servers import PASSWORD, PgBouncer, Postgres, execute
from sharness.backends.postgres import open_postgres
from sharness.runtime.ports import DiskError
from sharness_protocol.core.node import Claim, Read, Write
from sharness_protocol.identity.registry import card_key
from sharness_protocol.identity.registry_wire import Lookup


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.new_database()


class TestPostgres(DiskContract, RegistryContract):
    @pytest.fixture
    def open_disk(self, database):
        return partial(open_postgres, database)


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


class TestBehindPgBouncer(DiskContract):
    @pytest.fixture
    def open_disk(self, pgbouncer):
        return partial(open_postgres, pgbouncer.new_database())

    async def test_repeated_writes_are_durable_whatever_the_databases_defaults(self, postgres, pgbouncer):
        url = pgbouncer.new_database()
        for setting in "synchronous_commit = off", "default_transaction_isolation = serializable":
            execute(postgres.url("postgres"), f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
        async with open_postgres(url) as disk:
            settings = "current_setting('synchronous_commit') || current_setting('transaction_isolation')"
            execute(url, f"ALTER TABLE sharness_kv ADD CHECK ({settings} = 'onread committed')")
            for key in map(bytes, range(12)):  # psycopg would prepare a statement at its sixth use
                requests = Claim(0, key, b"a"), Write(1, {key: b"b"}), Read(2, [key])
                assert await disk.run(requests) == [{key: b"a"}, {}, {key: b"b"}]


def applicant(dir, registry):
    token = (dir / "registry/admission.token").read_text()
    return partial(application, credential=token, registry_key=bytes.fromhex(registry.key))


async def test_two_processes_with_one_key_issue_a_name_once(database, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    with Service("registry", first, "--database", database) as one:
        stranger = run("registry", "--dir", second, "--database", database, "--listen", "127.0.0.1:0")
        assert f"belongs to the Registry with key {one.key}" in refusal(stranger)
        for name in ("private.key", "admission.token"):
            shutil.copy(first / "registry" / name, second / "registry")
        with Service("registry", second, "--database", database) as two:
            async with asking(one.url) as ask_one, asking(two.url) as ask_two:
                await race(ask_one, ask_two, applicant(first, one))
            assert (one.stop(), two.stop()) == (0, 0)


async def test_moving_from_sqlite_keeps_every_name(postgres, database, tmp_path):
    move = partial(run, "move-registry", "--dir", tmp_path, "--database")
    start = partial(run, "registry", "--dir", tmp_path, "--listen", "127.0.0.1:0")
    with Service("registry", tmp_path) as old:
        apply = applicant(tmp_path, old)
        async with asking(old.url) as ask:
            cards = [answer.cards[0] for answer in await ask(apply("ann"), apply("ben"))]
        assert "already running" in refusal(move(database))
    assert "move-registry" in refusal(start("--database", database))

    async with open_postgres(taken := postgres.new_database()) as disk:
        await disk.run([Claim(0, card_key("ben"), b"another card")])
        assert "another card for ben" in refusal(move(taken))
        assert await disk.run([Read(0, [card_key("ann")])]) == [{}]

    assert "All 2 cards" in ok(move(database))
    with Service("registry", tmp_path, "--database", database) as new:
        async with asking(new.url) as ask:
            found, denied, added = await ask(Lookup(0, ("ann", "ben")), apply("ann"), apply("cat"))
    assert (set(found.cards), denied.reason, new.key) == (set(cards), "name_taken", old.key)
    ok(move(database))
    async with open_postgres(database) as disk:
        assert await disk.run([Read(0, [card_key(added.cards[0].name)])]) != [{}]
    assert "--database" in refusal(start())
    assert "is empty" in refusal(start("--database", postgres.new_database()))


async def test_a_registry_outlives_a_restart_of_its_database(postgres, database, tmp_path):
    with Service("registry", tmp_path, "--database", database, "--metrics", "--max-restarts", 0) as registry:
        async with asking(registry.url) as ask:
            issued = await ask(applicant(tmp_path, registry)("ann"))
        postgres.stop(signal.SIGQUIT)
        try:
            until(lambda: metrics(registry)["sharness_restarts_total", "registry"] >= 3)
            assert not ready(registry)
        finally:
            postgres.start()
        until(lambda: ready(registry), "the Registry to reconnect with no request to prompt it")
        async with asking(registry.url) as ask:
            assert await ask(Lookup(0, ("ann",))) == issued
        assert "s3cr3t" not in registry.output


async def test_a_frozen_database_holds_nothing_up(postgres, database):
    async with open_postgres(database) as disk:
        name = database.rpartition("/")[2]
        children = psutil.Process(postgres.process.pid).children()
        (backend,) = [child for child in children if f" {name} " in " ".join(child.cmdline())]
        backend.suspend()
        with trio.move_on_after(0.1) as waited:
            await disk.run([Read(0, [b"key"])])
    backend.resume()
    assert waited.cancelled_caught


async def test_a_newer_format_is_left_untouched(database):
    async def open_it():
        async with open_postgres(database):
            pass

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(open_it)
    execute(database, "UPDATE sharness_format SET version = 99")
    with pytest.raises(DiskError, match="newer sharness"):
        await open_it()


@pytest.mark.parametrize(
    ("password", "message"),
    [
        ("hunter", "password authentication failed"),
        ("h@unter", "percent"),
        ("h/unter", "percent"),
        ("%unter", "percent"),
    ],
)
async def test_a_password_is_never_shown(postgres, password, message):
    with pytest.raises(DiskError, match=message) as error:
        async with open_postgres(f"postgresql://test:{password}@127.0.0.1:{postgres.port}/postgres"):
            pass
    assert "unter" not in str(error.value) and PASSWORD not in str(error.value)


async def test_verify_full_trusts_the_systems_cas(postgres, database, tmp_path, monkeypatch):
    async def use(query):
        async with open_postgres(f"{database}?{query}") as disk:
            return await disk.run([Read(0, [b"key"])]) == [{}]

    ca, pem = trustme.CA(), postgres.dir / "server.pem"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    pem.chmod(0o600)
    shutil.chown(pem, postgres.dir.owner())
    for setting in f"ssl_cert_file = '{pem}'", f"ssl_key_file = '{pem}'", "ssl = on":
        execute(database, f"ALTER SYSTEM SET {setting}")
    postgres.stop()
    postgres.start()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert await use("sslmode=verify-full") and await use("sslrootcert=system")
    with pytest.raises(DiskError, match="certificate verify failed"):
        await use(f"sslmode=verify-full&sslrootcert={tmp_path}/other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    with pytest.raises(DiskError, match=r"certificate verify failed.*sslrootcert"):
        await use("sslmode=verify-full")
