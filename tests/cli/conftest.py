import io
import os
import sys

import pytest

from midwatch import cli
from tests.support.process import Result


@pytest.fixture(scope="session")
def app():
    return cli.application([])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder that is also the home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [n for n in os.environ if n.startswith(("XDG_", "MIDWATCH_", "HERMES", "OPENCL"))]:
        monkeypatch.delenv(name)

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(errors="backslashreplace")
        return Result(cli.run(words), *capsys.readouterr())

    return run
