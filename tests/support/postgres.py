"""A throwaway PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def programs():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class PostgresServer:
    def __init__(self, durable=True):
        """Only a power cut could tell that it is not `durable`."""
        self._options = "" if durable else "-c fsync=off -c full_page_writes=off"
        self._folder = Path(tempfile.mkdtemp(prefix="midwatch-pg-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._names = itertools.count()
        self._run("initdb", "--no-sync", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-locale")
        self.start()

    def _run(self, program, *args):
        command = [programs() / program, "-D", self._folder / "data", *args]
        subprocess.run(command, check=True, capture_output=True, user=self._user, cwd=self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} {self._options}"
        self._run("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        name, root = f"db{next(self._names)}", f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{root}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"{root}/{name}"
