"""Real archives for tests and measurements. Each has a `url`, and can be taken away and brought back."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from reach.local.listening import free_port
from reach.local.stack import eventually

#: Debian keeps the server's programs off PATH.
POSTGRES = shutil.which("postgres") or next(map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))), None)


class Sqlite:
    def __init__(self, within=None):
        self.folder = Path(tempfile.mkdtemp(prefix="reach-archive-", dir=within))
        self.data = self.folder / "data"
        self.data.mkdir()
        self.url = f"sqlite:///{self.data}/archive.db"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def stop(self):
        self.data.rename(self.folder / "away")

    def start(self):
        (self.folder / "away").rename(self.data)


class Postgres:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="reach-archive-")), free_port()
        self.url = f"postgresql://reach@127.0.0.1:{self.port}/reach"
        self._user, self._server = "nobody" if os.geteuid() == 0 else None, None  # it refuses to run as root

    def __enter__(self):
        if self._user:
            shutil.chown(self.folder, self._user)
        made = self._run("initdb", "-D", "data", "-U", "reach", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        assert made.wait() == 0, (self.folder / "log").read_text()
        self.start()
        with self._connect() as connection:
            connection.execute("CREATE DATABASE reach")
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self._server = self._run("postgres", "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", "")
        eventually(self._is_ready, 60)

    def stop(self):
        """At once, as in a crash."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def tool(self, program, *words, stdin=None):
        command = [Path(POSTGRES).resolve().with_name(program), "-d", self.url, *words]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=120).stdout

    def _connect(self):
        return psycopg.connect(self.url, dbname="postgres", autocommit=True)

    def _is_ready(self):
        assert self._server.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError), self._connect():
            return True

    def _run(self, program, *words):
        command = [Path(POSTGRES).resolve().with_name(program), *map(str, words)]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, user=self._user, cwd=self.folder, stdout=log, stderr=log)
