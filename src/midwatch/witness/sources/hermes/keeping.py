"""What Hermes's scratch pruning has destroyed, and advice on what is not yet lost."""

from pathlib import Path

from msgspec import Struct, field

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.homes.hermes import keeping, logs
from midwatch.witness.results import Finding, Result

CODES = ("scratch-deleted", "scratch-killed")
_BACKUP_GOOD_FOR_S = 7 * 86_400
_WARN_BEFORE_S = 6 * 3_600
_ADVICE_GOOD_FOR_S = 300


class Keeping(Struct, omit_defaults=True):
    prunes: logs.Cursor = field(default_factory=logs.Cursor)
    advised_ms: int = 0
    advice: list[str] = []


def judge(home: Path, memory: Keeping, now_ms: int, result: Result) -> None:
    pruned = {(event.kind, event.what): event for event in logs.prunes(home, memory.prunes)}
    result.findings += map(_destroyed, pruned.values())
    if not 0 <= now_ms - memory.advised_ms < _ADVICE_GOOD_FOR_S * 1000:
        memory.advice = [*_on_backups(home, now_ms), *_on_scratch(home, now_ms)]
        memory.advised_ms = now_ms
    result.advice += memory.advice


def _destroyed(event: logs.Pruned) -> Finding:
    deleted = event.kind == "deleted"
    return Finding(
        code=f"scratch-{event.kind}",
        subject=event.what if deleted else f"pid {event.what}",
        detail="Hermes deleted it as idle scratch, and kept no copy"
        if deleted
        else "Hermes ended this process while pruning its scratch folder",
        evidence=f"logs/scratch-prune.log: {event.line}",
        action="See whether it was still needed. Keep work that must last out of cache/scratch.",
        since_ms=event.at_ms,
        event=True,
        occurrence=str(event.at_ms or ""),
    )


def _on_backups(home: Path, now_ms: int) -> list[str]:
    last_ms = keeping.last_backup_ms(home)
    advice = "Run `midwatch backup` on it, or `hermes backup`."
    if last_ms is None:
        return [f"No backup of {home} was found, and Hermes makes none unasked. {advice}"]
    if (age_s := (now_ms - last_ms) / 1000) > _BACKUP_GOOD_FOR_S:
        return [f"The last backup of {home} is {spoken(age_s)} old. {advice}"]
    return []


def _on_scratch(home: Path, now_ms: int) -> list[str]:
    idle_s = keeping.PRUNED_AFTER_S - _WARN_BEFORE_S
    idle, all_seen = keeping.idle_scratch(home, now_ms - idle_s * 1000)
    folder = home / "cache/scratch"
    advice = [] if all_seen else [f"{folder} is too large to tell all that Hermes will prune."]
    if idle:
        more = f" and {len(idle) - 10} more" if len(idle) > 10 else ""
        advice.append(
            f"Hermes will soon prune these from {folder}, where nothing lasts "
            f"{spoken(keeping.PRUNED_AFTER_S)} unwritten: "
            f"{', '.join(excerpt(name, 60) for name in idle[:10])}{more}. Move what you need."
        )
    return advice
