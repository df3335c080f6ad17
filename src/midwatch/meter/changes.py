"""The first thing that differs between two prompts, in the order in which providers cache."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from midwatch.meter.prompts import (
    MESSAGE_OPTIONS,
    PIECE_BYTES,
    RESULT,
    SYSTEM_OPTIONS,
    Block,
    Prompt,
    Text,
    digest,
)
from midwatch.store.meter.calls import Cause, Miss

_MOST_NAMED = 5


def first(old: Prompt, new: Prompt, *, whole: bool) -> Miss | None:
    """Unless `new` is `whole`, the provider holds its earlier messages, and they cannot differ."""
    return (
        _model(old, new)
        or _tools(old.tools, new.tools)
        or _options("system", SYSTEM_OPTIONS, old, new)
        or _system(old.system, new.system)
        or _options("messages", MESSAGE_OPTIONS, old, new)
        or (_messages(old, new) if whole else None)
    )


def _change(cause: Cause, kind: str, detail: str, was: object, became: object) -> Miss:
    return Miss(cause, kind, detail, was=digest(was), became=digest(became))


def _model(old: Prompt, new: Prompt) -> Miss | None:
    was, became = (old.model, old.upstream), (new.model, new.upstream)
    if was == became:
        return None
    names = [" at ".join(each[: 1 + (old.upstream != new.upstream)]) for each in (was, became)]
    return _change("model", "model", " became ".join(names), was, became)


def _tools(old: list[tuple[str, int]], new: list[tuple[str, int]]) -> Miss | None:
    if old == new:
        return None
    before, after = dict(old), dict(new)
    found = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "edited": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    if said := [f"{what} {_listed(names)}" for what, names in found.items() if names]:
        kind = "tool-set" if found["added"] or found["removed"] else "tool-edit"
        return _change("tools", kind, "; ".join(said), old, new)
    moved = (b[0] for a, b in zip_longest(old, new) if b and a != b)
    return _change("tools", "tool-order", f"reordered {_listed(moved)}".strip(), old, new)


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_NAMED} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more


def _options(cause: Cause, names: Sequence[str], old: Prompt, new: Prompt) -> Miss | None:
    for name in names:
        was, became = (name, old.options.get(name)), (name, new.options.get(name))
        if was != became:
            return _change(cause, "parameter", f"the parameter {name}", was, became)
    return None


def _system(old: list[Text], new: list[Text]) -> Miss | None:
    for number, (was, became) in enumerate(zip_longest(old, new), 1):
        if was != became:
            if was and became:
                where = _where(was, became)
            else:
                where = "was added" if became else "was removed"
            return _change("system", "system", f"block {number} {where}", old, new)
    return None


def _where(was: Text, became: Text) -> str:
    pairs = zip_longest(was.pieces, became.pieces)
    same = next((n for n, (a, b) in enumerate(pairs) if a != b), len(was.pieces))
    if not same:
        return f"changed at its start, in the first {PIECE_BYTES} bytes"
    if same >= min(len(was.pieces), len(became.pieces)) - 1 and was.ending != became.ending:
        return f"changed at its end, after byte {same * PIECE_BYTES:,}"
    return f"changed just after byte {same * PIECE_BYTES:,}"


def _messages(old: Prompt, new: Prompt) -> Miss | None:
    for place, (was, became) in enumerate(zip_longest(old.blocks, new.blocks)):
        if was is None:
            return None
        if became is None or was.digest != became.digest:
            kind, what = _how(old, new, place)
            detail = f"message {was.message}: {what}"
            return _change("messages", kind, detail, was.digest, became and became.digest)
    return None


def _how(old: Prompt, new: Prompt, place: int) -> tuple[str, str]:
    was, rest = old.blocks[place], old.blocks[place + 1 :]
    later = [block.digest for block in new.blocks[place:]]
    became: Block | None = new.blocks[place] if later else None
    if was.images > (became.images if became else 0) and was.digest not in later:
        return "image", "an image was removed"
    if became is None:
        return "dropped", "it and all after it were dropped"
    if any(block.digest == became.digest for block in rest) and later[1:2] != [was.digest]:
        return "dropped", f"its {was.kind} was dropped"
    is_last = place >= max(old.turns, default=0) and not any(b.digest in later for b in rest)
    if is_last and (place in new.turns or (not rest and was.kind != RESULT)):
        return "trailing", f"its last {was.kind} was changed or removed in the next call"
    if later[1:2] == [was.digest]:
        return "edit", f"a {became.kind} was put in before it"
    if was.kind == became.kind == RESULT and became.size < was.size:
        return "result", "its tool result was shortened"
    if len(new.turns) < len(old.turns):
        return "dropped", "the history from there was replaced by a shorter one"
    return "edit", f"its {was.kind} was edited"
