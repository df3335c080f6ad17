"""History that Hermes has lost, or is failing to write, in a store that is otherwise sound."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.secrets import excerpt
from midwatch.homes.hermes import logs
from midwatch.homes.hermes.samples import Sample
from midwatch.homes.hermes.transcript import Head
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import storage

RESTORE = "Stop Hermes, keep a copy of this file, and restore a backup. If you meant it, go on."

_NEVER_PRUNED_MS = 86_400_000  # Hermes prunes by whole days, 90 by default
_LOGS = ("errors.log", "agent.log", "gateway.log")


class Unstored(Struct, omit_defaults=True):
    cursors: dict[str, logs.Cursor] = {}
    at_ms: int = 0  # of the latest failure
    said: str = ""


def rolled_back(path: Path, was: Head, now: Head) -> Finding:
    evidence = f"it had numbered {was.issued:,} messages, and now only {now.issued:,}"
    if now.issued >= was.issued:
        evidence = f"message {was.last_id:,} is not the one that it was"
    detail = "the store was rolled back or replaced, so history is gone"
    return _shrunk(path, detail, evidence, f"{was.issued}-{now.issued}")


def wiped(
    path: Path, had: list[Sample], gone: list[Sample], now: Head, now_ms: int
) -> Finding | None:
    """Pruning takes only old sessions, and a person deletes one at a time."""
    if not any(now_ms - sample.at_ms < _NEVER_PRUNED_MS for sample in gone):
        return None
    most = 3 * len(gone) >= 2 * len(had) and len({sample.session for sample in gone}) > 1
    if now.last_id and not most:
        return None
    detail = f"{'most' if now.last_id else 'all'} of its messages were deleted, recent ones too"
    evidence = f"{len(gone)} of {len(had)} sampled messages are gone, with their whole sessions"
    return _shrunk(path, detail, evidence, str(now_ms))


def _shrunk(path: Path, detail: str, evidence: str, occurrence: str) -> Finding:
    return Finding(
        code="store-shrunk",
        subject=str(path),
        detail=detail,
        evidence=evidence,
        action=RESTORE,
        basis="evidence",
        event=True,
        occurrence=occurrence,
    )


def judge_writing(home: Path, unstored: Unstored, well_ms: int, result: Result) -> None:
    """With no storage Hermes looks idle. `well_ms` is when it last started, or stored a message."""
    for name in _LOGS:
        cursor = unstored.cursors.setdefault(name, logs.Cursor())
        for said, at_ms in logs.store_failures(home / "logs" / name, cursor)[-1:]:
            if at_ms > unstored.at_ms:
                unstored.at_ms, unstored.said = at_ms, excerpt(said)
    if unstored.at_ms > well_ms and not any(f.code == "store-corrupt" for f in result.findings):
        evidence = f'its log says "{unstored.said}", and nothing has been stored since'
        result.findings.append(
            replace(
                storage.corrupt(home / "state.db", evidence, unstored.at_ms),
                detail="Hermes cannot write to its store, so messages are neither kept nor checked",
                action="Check the file's permissions, its disk and its locks. Then restart Hermes.",
                basis=None,
                cause=False,
                confirm_s=30,
            )
        )
