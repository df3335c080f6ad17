"""The `file` kind: a file's age, hash and content, or the entries of a folder."""

import hashlib
import os
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

from midwatch.core import config
from midwatch.core.expressions import Expression, Failed, Variables
from midwatch.core.threads import in_thread
from midwatch.witness.checks import conditions, disk, freshness, texts
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Pin, Stamped
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Finding, Result

_VARIABLES: Variables = {
    "size": object,
    "age_s": object,
    "text": str,
    "json": object,
    "sha256": str,
    "entries": object,
}
_TEXT_BYTES = 10 * 1024 * 1024
_HASHED_BYTES = 1024 * 1024 * 1024
_MOST_ENTRIES = 10_000
_MOST_FINDINGS = 200


class _Memory(Pin, omit_defaults=True):
    entries: list[str] = []  # noqa: RUF012 (msgspec copies it)


class _Read(NamedTuple):
    values: dict[str, object]
    changed_ms: int | None  # of the file, or of a folder's newest entry
    entries: list[str] | None = None


class FileCheck(Stamped, frozen=True, kw_only=True):
    path: Path
    encoding: texts.Encoding | None = None
    may_vanish: Annotated[tuple[str, ...], config.strings] = ()
    at: Annotated[Expression, conditions.picker(_VARIABLES)] | None = None
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        freshness.needs_fresh(self, self.at)

    @property
    def subject(self) -> str:
        return str(self.path)

    def footprint(self) -> Footprint:
        return Footprint(target=self.subject, paths=(self.path,), deadline_s=self.fresh_s or 0)

    async def observe(self, look: Look, result: Result) -> None:
        found = await in_thread(self._read, conditions.names(*self.expect, self.at))
        memory, values = look.recall(_Memory), found.values
        self._find_vanished(found.entries or [], memory, look, result)
        if found.entries is None:
            result.summary = f"{values['size']:,} bytes"
            if not values["size"] and not self.expect:  # which is right for one that is touched
                result.advice.append('It is empty. If it should not be, add expect = "size > 0".')
        else:
            result.summary = f"{len(found.entries):,} entries"
            if look.once and not look.stored:
                result.coverage["vanished entries"] = "not covered: that takes an earlier look"
        if found.changed_ms is not None:
            values["age_s"] = (look.clock.now_ms() - found.changed_ms) / 1000
        await conditions.judge_aside(self.expect, values, look, self.subject, result)
        if self.at:
            picked = self.at.evaluate(conditions.scope(values, look))
            self.judge_stamp(picked, memory, look, result, found.changed_ms)
        elif self.fresh_s and found.changed_ms is None:
            result.findings.append(_nothing_in_it(self.subject))
        elif self.fresh_s and found.changed_ms is not None:
            what = "its last change" if found.entries is None else "its newest entry"
            self.judge_age(found.changed_ms, what, "its time of modification", look, result)

    def _read(self, wanted: set[str]) -> _Read:
        info = disk.status(self.path)
        if stat.S_ISDIR(info.st_mode):
            return _list(self.path, dated=bool(self.fresh_s or "age_s" in wanted))
        disk.require_regular(self.path, info)
        values: dict[str, object] = {"size": info.st_size, "entries": Failed("it is no folder")}
        if "sha256" in wanted:
            digest = hashlib.sha256()
            for chunk in disk.chunks(self.path, _HASHED_BYTES):
                digest.update(chunk)
            values["sha256"] = digest.hexdigest()
        if wanted & {"text", "json"}:
            data = disk.read(self.path, _TEXT_BYTES)
            values["text"] = text = texts.of_file(data, self.encoding).strip()
            if not text:
                raise Fault("empty-result", "it holds nothing", f"{info.st_size} bytes")
            if "json" in wanted:
                values["json"] = texts.required_json(text)
        return _Read(values, info.st_mtime_ns // 1_000_000)

    def _find_vanished(
        self, entries: list[str], memory: _Memory, look: Look, result: Result
    ) -> None:
        gone = self._kept(sorted(set(memory.entries).difference(entries)))
        memory.entries = self._kept(entries)
        details = {
            str(self.path / name): "it was in its folder, and is gone"
            for name in gone[:_MOST_FINDINGS]
        }
        if len(gone) > _MOST_FINDINGS:
            details[self.subject] = f"{len(gone) - _MOST_FINDINGS:,} more of its entries are gone"
        result.findings += [
            Finding(
                code="vanished",
                subject=subject,
                detail=detail,
                evidence=f"{len(gone):,} gone since the last look, {len(entries):,} there now",
                action="Restore it, and find what removed it. If it may go, set `may_vanish`.",
                since_ms=look.clock.now_ms(),
                event=True,
                occurrence=str(look.clock.now_ms()),
            )
            for subject, detail in details.items()
        ]

    def _kept(self, names: list[str]) -> list[str]:
        return [name for name in names if not any(fnmatchcase(name, p) for p in self.may_vanish)]


def _nothing_in_it(folder: str) -> Finding:
    return Finding(
        code="empty-result",
        subject=folder,
        detail="the folder is empty, so nothing in it is fresh",
        action="Find out whether anything was ever written there, or what removed it.",
    )


def _list(folder: Path, *, dated: bool) -> _Read:
    with os.scandir(folder) as listing:
        entries = list(islice(listing, _MOST_ENTRIES + 1))
    if len(entries) > _MOST_ENTRIES:
        raise CannotTell(f"{folder} has more than the limit of {_MOST_ENTRIES:,} entries")
    changes_ms = []
    for entry in entries if dated else ():
        with suppress(FileNotFoundError):  # it went just now, or is a link to nothing
            changes_ms.append(entry.stat().st_mtime_ns // 1_000_000)
    names = sorted(os.fsencode(entry.name).decode(errors="backslashreplace") for entry in entries)
    values: dict[str, object] = dict.fromkeys(_VARIABLES, Failed("it is a folder"))
    values |= {"entries": names, "age_s": Failed("the folder is empty")}
    return _Read(values, max(changes_ms, default=None), names)
