"""Redis and PostgreSQL servers of a test's own, on loopback, with their data in a scratch folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from itertools import count
from pathlib import Path
from urllib.parse import quote

from real import PATIENCE, until
from sharness.cluster.provision import free_ports

PASSWORD = "s3cr3t/p@ss"


class _Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = next(free_ports(()))
        self.dir = Path(tempfile.mkdtemp(prefix="sharness-server-"))
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop()
        shutil.rmtree(self.dir)

    def stop(self, how=None):
        self.process.send_signal(how or self.stop_signal)
        self.process.wait(PATIENCE)

    def _launch(self, command, ready, **options):
        with (log := self.dir / "log").open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, cwd=self.dir, **options
            )
        until(lambda: ready in log.read_text() or self.process.poll() is not None, command[0])
        assert self.process.poll() is None, log.read_text()


class Redis(_Server):
    @property
    def url(self):
        return f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"

    def start(self, *more):
        options = "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--requirepass", PASSWORD
        self._launch(["redis-server", *options, *more], "Ready to accept")

    def ask(self, *command):
        return subprocess.check_output(
            ["redis-cli", "-h", "127.0.0.1", "-p", *map(str, (self.port, *command))],
            env=os.environ | {"REDISCLI_AUTH": PASSWORD},
            text=True,
        ).strip()

    def info(self, section):
        return dict(line.split(":", 1) for line in self.ask("INFO", section).splitlines() if ":" in line)


class Postgres(_Server):
    stop_signal = signal.SIGINT  # which does not wait for clients
    _databases = count()

    def start(self):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if not (self.dir / "data").exists():
            if user:
                shutil.chown(self.dir, **user)
            (self.dir / "password").write_text(PASSWORD)
            (self.dir / "password").chmod(0o644)
            options = "-D", "data", "-U", "test", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"
            subprocess.run([initdb, *options], cwd=self.dir, check=True, stdout=subprocess.DEVNULL, **user)
        # Only its process is ever killed. With fsync, a restart syncs every test's database, for minutes.
        options = "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "fsync=off"
        self._launch([Path(initdb).with_name("postgres"), *options], "ready to accept", **user)

    def url(self, database):
        return f"postgresql://test:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty one."""
        execute(self.url("postgres"), f"CREATE DATABASE {(name := f'test{next(self._databases)}')}")
        return self.url(name)


class PgBouncer(_Server):
    """In transaction mode, and harsh: it forgets a session after every transaction."""

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def start(self):
        (self.dir / "users").write_text(f'"test" "{PASSWORD}"\n')
        (self.dir / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "server_reset_query_always = 1\n"
        )
        user = {"user": "postgres"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(self.dir, **user)
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self._launch([program, "pgbouncer.ini"], "process up", **user)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")


def execute(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        db.execute(statement)
