"""What the parts share: options, scratch folders, PostgreSQL, and starting a trial's process."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from benchmarks.speed import syncs
from benchmarks.speed.report import Figures

ROOT = Path(__file__).resolve().parents[2]
_TRIAL_WITHIN_S = 300


class Bench(ExitStack):
    def __init__(self, options: Namespace) -> None:
        super().__init__()
        self.options = options
        self.quick: bool = options.quick
        self.runs: int = options.runs or (1 if self.quick else 3)

    def __enter__(self) -> Self:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="speed-")))
        kind = subprocess.check_output(["stat", "-f", "-c", "%T", self._folder], text=True).strip()
        if kind in ("tmpfs", "ramfs"):
            self.close()
            sys.exit(f"{tempfile.gettempdir()} is {kind}, where a sync is free. Set TMPDIR.")
        self._shim = syncs.build(self._folder)
        return self

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            yield Path(name)

    @cached_property
    def postgres(self) -> Any:
        """None if PostgreSQL is not installed."""
        from tests.support.postgres import PostgresServer, programs

        if not programs():
            return None
        with patch.dict(os.environ, self._shim):
            server = PostgresServer()
        self.callback(server.remove)
        return server

    @contextmanager
    def database(self) -> Iterator[str]:
        """Dropped afterwards, so that vacuuming it is not charged to the next system."""
        import psycopg

        yield (address := self.postgres.new_database())
        server, _, name = address.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            db.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def trial(
        self, python: str | Path = sys.executable, **plan: object
    ) -> tuple[Figures, dict[str, str]]:
        """Its figures, and the settings that it found. `plan` is the fields of a `Trial`."""
        # DBOS connects to its cloud, or exports traces, only if the environment asks for it.
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("DBOS", "OTEL", "PG"))}
        done = subprocess.run(
            [python, "-m", "benchmarks.speed.trial", json.dumps(plan, default=str)],
            cwd=ROOT,
            env=kept | self._shim,
            capture_output=True,
            text=True,
            timeout=_TRIAL_WITHIN_S,
        )
        if done.returncode:
            raise RuntimeError(f"the trial of {plan} failed:\n{done.stderr[-4000:]}")
        figures, settings = json.loads(done.stdout.splitlines()[-1])
        return figures, settings
