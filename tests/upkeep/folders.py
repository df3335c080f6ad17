"""Folders to back up, a picture of one, and a kill at any step."""

import itertools
import os
import stat
import sys
import traceback
from contextlib import closing

import apsw
import pytest

ODD_NAMES = (
    "with space",
    "報告 書.txt",
    os.fsdecode(b"bad\xff\xfe"),
    "-dash",
    "line\nbreak",
    "n" * 255,
)
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod")


def mostly_slow(values, quick=1):
    """For `parametrize`: all but the first few are left to `make test-slow`."""
    values = list(values)
    return values[:quick] + [pytest.param(each, marks=pytest.mark.slow) for each in values[quick:]]


some_steps_or_all = pytest.mark.parametrize("stride", mostly_slow([7, 1]))


def picture(folder):
    """Every name, mode, time and byte."""
    found = {}
    for path in (folder, *folder.rglob("*")):
        info = path.lstat()
        is_file = stat.S_ISREG(info.st_mode)
        content = path.read_bytes() if is_file else path.is_symlink() and path.readlink()
        found[str(path.relative_to(folder))] = (info.st_mode, info.st_mtime_ns, content)
    return found


def contents(folder):
    return {name: content for name, (_, _, content) in picture(folder).items()}


def database(path, rows=50, *, wal=True):
    """Left open, with its rows in the WAL only."""
    db = apsw.Connection(str(path))
    db.pragma("synchronous", "off")
    if wal:
        db.pragma("journal_mode", "wal")
    db.execute('CREATE TABLE IF NOT EXISTS "my ""notes""" (text)')
    with db:
        db.executemany('INSERT INTO "my ""notes""" VALUES (?)', [("x" * 500,)] * rows)
    return db


def rows(path):
    with closing(apsw.Connection(str(path))) as db:
        return db.execute('SELECT count(*) FROM "my ""notes"""').get


def damage(path):
    with path.open("r+b") as file:
        file.seek(2 * 4_096)
        file.write(b"\xa5" * 4_096)


def killed_at_each_step(prepare, work, stride=1):
    """Yields what `prepare()` gave, after `work` on it has died just before its first change to
    the disk; then its second; and so on, until it gets through. A `stride` passes some over."""
    for step in itertools.count(0, stride):
        prepared = prepare()
        if (child := os.fork()) == 0:
            _die_at(step, work, prepared)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9), "the work failed by itself"
        if code == 0:
            assert step > max(3, stride)
            return
        yield prepared


def _die_at(step, work, prepared):
    left = itertools.count(step, -1)

    def hook(event, args):
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and next(left) == 0:
            os._exit(9)

    try:
        sys.addaudithook(hook)
        work(prepared)
        os._exit(0)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
