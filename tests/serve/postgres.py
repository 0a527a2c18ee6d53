"""A real PostgreSQL on loopback, for the length of some tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-horse"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._databases = programs, folder, 0
        self._account = "nobody" if os.geteuid() == 0 else None  # It will not run as root.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if self._account:
            shutil.chown(folder, self._account)
        self._run(
            "initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "shop", "-A", "password", "--pwfile=password"
        )

    def _run(self, program, *words):
        command = [self._programs / program, "-D", "data", *words]
        subprocess.run(command, user=self._account, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' -F")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "fast")

    def url(self, database):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        self._databases += 1
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE shop{self._databases}")
        return self.url(f"shop{self._databases}")


@contextmanager
def running_postgres():
    pytest.importorskip("psycopg")
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if os.name != "posix" or not found:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[0]).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
