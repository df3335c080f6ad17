"""Changing the agent's config, and changing it back."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from midwatch.core.paths import exists, is_file
from midwatch.core.secrets import redact
from midwatch.homes import documents
from midwatch.homes.documents import Document, Unsafe, dig
from midwatch.homes.wiring import Change
from midwatch.server.attach import files, record
from midwatch.server.attach.record import File, Record, Setting


class Edit(Struct, frozen=True):
    """Only our own keys are shown: the lines around them may hold secrets."""

    file: str
    values: dict[str, str]
    lines: list[str]


class Restored(Struct, frozen=True):
    file: str
    exactly: bool  # byte for byte, or else only our lines
    left: list[str]  # keys of ours that somebody has since given another value


class Edits:
    def __init__(self, config: Path, way_back: Record, changes: list[Change]) -> None:
        self._config, self._record = config, way_back
        self._changes: dict[Path, list[Change]] = {}
        # A .env comes first, so that it is ready by the time that the agent reloads.
        for change in sorted(changes, key=lambda change: change.format != "env"):
            self._changes.setdefault(change.file, []).append(change)
        self._old = {
            path: documents.read(path, own[0].format) for path, own in self._changes.items()
        }
        for change in changes:
            way_back.note(change, self._old[change.file])
        record.save(config, way_back)

    def shown(self) -> list[Edit]:
        return [
            Edit(
                str(path),
                {".".join(change.key): redact(change.value) for change in changes},
                redact(_alone(changes)).splitlines(),
            )
            for path, changes in self._changes.items()
        ]

    def apply(self) -> list[str]:
        """Returns the copies. Every file is made ready before any is touched."""
        new = {path: _changed(self._old[path], own) for path, own in self._changes.items()}
        for path in new:
            files.check_writable(path)
        copies = [self._keep(self._old[path], document) for path, document in new.items()]
        record.save(self._config, self._record)
        for path, document in new.items():
            files.replace(self._old[path], document.raw)
        return list(filter(None, copies))

    def _keep(self, old: Document, new: Document) -> str | None:
        file = self._record.files[str(old.path)]
        copy = str(files.keep_copy(old)) if exists(old.path) else None
        if not file.in_force(old):
            file.kept, file.original = copy, files.digest(old.raw)
        elif file.written != files.digest(old.raw):
            file.kept = None
        file.written = files.digest(new.raw)
        return copy


def _changed(document: Document, changes: list[Change]) -> Document:
    # A new key goes to the end of a .env, and to the top of a mapping.
    for change in changes if document.format == "env" else reversed(changes):
        document = document.put(change.key, change.value)
    return document


def _alone(changes: list[Change]) -> str:
    first = changes[0]
    document = _changed(documents.blank(first.file, first.format), changes)
    return json.dumps(document.data, indent=2) if first.format == "json5" else document.text


def revert(way_back: Record) -> list[Restored]:
    """Every file is made ready before any is touched."""
    ready = list(_reverted(way_back))
    for old, raw, _ in ready:
        if raw != old.raw:
            files.check_writable(old.path)
    for old, raw, _ in ready:
        if raw != old.raw:
            files.replace(old, raw)
    return [restored for _, _, restored in ready]


def _reverted(way_back: Record) -> Iterator[tuple[Document, bytes, Restored]]:
    for name, file in way_back.files.items():
        new = old = documents.read(Path(name), file.format)
        if (original := _original(file, old)) is not None:
            yield old, original, Restored(name, True, [])
            continue
        ours = file.in_force(old)
        for setting in reversed(ours):
            new = _put_back(new, setting)
        theirs = (each for each in file.settings if each not in ours)
        left = [".".join(s.key) for s in theirs if dig(old.data, *s.key) not in (s.was, None)]
        if ours or left:
            yield old, new.raw, Restored(name, False, left)


def _original(file: File, now: Document) -> bytes | None:
    if not file.kept or file.written != files.digest(now.raw) or not is_file(Path(file.kept)):
        return None
    raw = Path(file.kept).read_bytes()
    return raw if files.digest(raw) == file.original else None


def _put_back(document: Document, setting: Setting) -> Document:
    key = setting.key
    if setting.was is not None:
        with suppress(Unsafe):  # the file has been laid out anew, and that spelling does not fit
            return document.put(key, setting.was, setting.spelling)
        return document.put(key, setting.was)
    document = document.drop(key)
    while len(key := key[:-1]) > setting.parents and dig(document.data, *key) == {}:
        document = document.drop(key)
    return document


def by_hand(way_back: Record) -> list[str]:
    return [
        f"In {name}, "
        + (f"remove {key}" if each.was is None else redact(f"set {key} back to {each.was!r}"))
        for name, file in way_back.files.items()
        for each in file.settings
        for key in [".".join(each.key)]
    ]
