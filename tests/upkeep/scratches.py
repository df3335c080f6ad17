"""A scratch folder, its commands called in this process, and its clocks."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import warnings
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest

from midwatch import cli
from midwatch.upkeep.scratch import timekeeping
from midwatch.upkeep.scratch.adoption import adopt
from midwatch.upkeep.scratch.restore import known, listing
from tests.support.process import COMMAND, Result
from tests.upkeep.folders import picture

HOUR = 3_600
DAY = 24 * HOUR


def run(*words):
    return midwatch("scratch", *words)


def midwatch(*words):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    argv = ["midwatch", *map(os.fspath, words)]
    with (
        patch.multiple(sys, argv=argv, stderr=err),
        redirect_stdout(out),
        warnings.catch_warnings(),
        pytest.raises(SystemExit) as ended,
    ):
        warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")
        cli.main()
    return Result(ended.value.code, out.buffer.getvalue().decode(), err.getvalue())


def unshared(flags, scratch, script):
    """Runs a script in the folder, in namespaces of its own. Returns the JSON that it prints."""
    if not shutil.which("unshare") or subprocess.run(["unshare", *flags, "true"]).returncode:
        pytest.skip("unshare may not make a namespace here")
    script = f'scratch() {{ {shlex.join(COMMAND)} scratch "$@" --json; }}; {script}'
    command = ["unshare", *flags, "sh", "-ec", script]
    out = subprocess.check_output(command, cwd=scratch.path)
    return [json.loads(line) for line in out.splitlines()]


def age(*paths, by_s=3 * DAY):
    for top in paths:
        for path in (top, *([] if top.is_symlink() else top.rglob("*"))):
            os.utime(path, (time.time() - by_s,) * 2, follow_symlinks=False)


def entries(report):
    return {each["name"]: (each["action"], each["why"]) for each in report["entries"]}


class Scratch:
    def __init__(self, path):
        path.mkdir(parents=True)
        self.path, self.quarantine = path, path.with_name(f".{path.name}.midwatch-quarantine")

    def __truediv__(self, name):
        return self.path / name

    def write(self, *names, text=None):
        """The entries that hold them are then three days idle."""
        for name in names:
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(os.fsencode(name if text is None else text))
            age(self / name.partition("/")[0])

    def run(self, command, *words):
        return run(command, self.path, *words)

    def ask(self, command, *words):
        done = self.run(command, *words, "--json")
        assert done.code == 0, done
        return json.loads(done.out)

    def sweep(self, *words):
        return entries(self.ask("sweep", "--idle", "24h", "--apply", *words))

    def names(self):
        return {path.name for path in self.path.iterdir()} - {".midwatch-scratch"}

    def held(self):
        return sorted(each.name for each in listing(known(self.path)) if each.state == "held")

    def logged(self):
        return [(row.action, row.name) for row in known(self.path).log.read() if row.name]

    def picture(self):
        """Of the entries alone."""
        found = picture(self.path)
        return {name: found[name] for name in found.keys() - {".", ".midwatch-scratch"}}


def adopted(path):
    adopt((scratch := Scratch(path)).path)
    return scratch


class Clocks:
    def __init__(self, monkeypatch):
        self.now = timekeeping.Reading("first", 1_000.0, time.time())
        monkeypatch.setattr(timekeeping, "read_clocks", lambda: self.now)

    def run(self, seconds):
        self.now = self.now._replace(uptime_s=self.now.uptime_s + seconds)
        self.jump(seconds)

    def jump(self, seconds):
        self.now = self.now._replace(wall_s=self.now.wall_s + seconds)

    def reboot(self):
        self.now = self.now._replace(boot=self.now.boot + " again", uptime_s=0.0)
