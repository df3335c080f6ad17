"""The values in a document that are in no list: a config's settings, or entries kept by name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from midwatch.upkeep.upgrade.compare import names, values
from midwatch.upkeep.upgrade.compare.difference import Difference, dotted, loss, note
from midwatch.upkeep.upgrade.compare.ledger import NEW, OLD, Ledger
from midwatch.upkeep.upgrade.compare.values import Key, Reference

_HARMLESS = re.compile(r"-?\d{1,3}(\.\d{1,2})?|True|False")  # any word could be a password
_AN_ID = re.compile(r"\d\d|\d$|[@:/ ]")


@dataclass
class Settings:
    """Only what differs is held."""

    path: str
    changed: dict[Key, tuple[Any, Any]]
    gone: dict[Key, tuple[Any, Key]]  # each value, and the topmost key above it that is gone too


def enter(ledger: Ledger, path: str, old: Any, new: Any) -> Settings:
    """Its lists go into the ledger as records, and its new values as things that may have moved."""
    before, after = _flat(ledger, OLD, path, old), _flat(ledger, NEW, path, new)
    found = Settings(path, {}, {})
    for key, value in before.items():
        if key not in after and (value is not None or _is_entry(key)):
            found.gone[key] = (value, _topmost_gone(new, key))
        elif value is not None and not _is_same(value, after[key]):
            found.changed[key] = (value, after[key])
    for key, value in after.items():
        is_version = key and names.is_version(key[-1])  # whose new number has come from nowhere
        if (key not in before or key in found.changed) and not is_version:
            ledger.add(NEW, ledger.place(path, ("(settings)",)), value)
    known = {name for key in before for name in key}
    for name in {name for key in after for name in key} - known:  # a record's id may now be a key
        ledger.add(NEW, ledger.place(path, ("(keys)",)), name)
    ledger.is_owed |= bool(found.gone)
    return found


def _flat(ledger: Ledger, side: int, path: str, document: Any) -> dict[Key, Any]:
    def on_list(key: Key, items: list[Any]) -> None:
        ledger.add_all(side, ledger.place(path, (*key, "[]")), items)

    found = {}
    for key, value in values.leaves(document, on_list) if document is not None else ():
        ledger.keep_time()  # YAML's aliases can make a small file endless
        found[key] = value
    return found


def _is_entry(key: Key) -> bool:
    return bool(key and _AN_ID.search(key[-1]))


def _is_same(old: Any, new: Any) -> bool:
    return new is not None and values.spelt(old) == values.spelt(new)


def _topmost_gone(document: Any, key: Key) -> Key:
    for depth, name in enumerate(key, 1):
        if not isinstance(document, dict) or name not in document:
            return key[:depth]
        document = document[name]
    return key


def judge(found: Settings, ledger: Ledger, *, live: bool, may_retire: bool) -> Iterator[Difference]:
    """A `live` agent rewrites its own state files, and so only their lost entries count."""
    is_state = not names.is_config(found.path)
    for key, (old, new) in found.changed.items():
        if not (live and is_state) and not _may_change(key, old, is_state):
            yield loss(found.path, key, _change(found.path, key, old, new))
    missing: dict[Key, list[tuple[Key, Any]]] = defaultdict(list)
    for key, (value, top) in found.gone.items():
        has_moved = ledger.has_gained(key[-1] if value is None else value)
        is_own = live and is_state and top == key and not _is_entry(key)
        if is_own or (value and _may_go(key, key if live else top, value, is_state)):
            continue
        if not has_moved:
            missing[top].append((key, value))
        elif may_retire and values.spelt(value) in ("0", "1"):  # which any new flag vouches for
            yield note(found.path, key, "is gone, and is taken to have been renamed")
    lost: dict[Key, list[str]] = defaultdict(list)
    for top, inside in missing.items():
        if any(isinstance(value, Reference) for _, value in inside):
            yield loss(found.path, top, "a reference to a secret is gone, or is now plain text")
        elif may_retire and _is_retired(top, inside, is_state):
            yield note(found.path, top, "is gone, and is taken for a retired setting")
        else:
            lost[top[:-1]].append(dotted(top[-1:]))
    for above, keys in lost.items():
        if len(keys) == 1:
            yield loss(found.path, (*above, *keys), "is gone")
        else:
            what = f"{len(keys):,} entries are gone, such as {', '.join(keys[:3])}"
            yield loss(found.path, above, what, len(keys))


def _may_change(key: Key, value: Any, is_state: bool) -> bool:
    above, name = ("", "", *key)[-2:]
    text = values.spelt(value)
    if isinstance(value, Reference):
        return False
    if values.is_stamp(above, name, text) or (name == "v" and text.isdigit()):
        return True
    return is_state and values.is_token(text) and names.is_churn(name)


def _may_go(key: Key, top: Key, value: Any, is_state: bool) -> bool:
    """An entry that held only a status was an entry all the same."""
    is_in_entry = is_state and top != key and not any(map(names.is_version, key))
    return not is_in_entry and _may_change(key, value, is_state)


def _is_retired(top: Key, inside: list[tuple[Key, Any]], is_state: bool) -> bool:
    """Only if its name says so. Any other may be the user's latest edit."""
    is_plain = all(values.is_token(values.spelt(each)) for _, each in inside)
    is_named_so = bool(top) and not _is_entry(top) and names.is_retired(top[-1])
    return is_named_so and (is_plain or not is_state)


def _change(path: str, key: Key, old: Any, new: Any) -> str:
    if new is None:
        return "has been emptied"
    if isinstance(old, Reference) and not isinstance(new, Reference):
        return "was a reference to a secret, and is now written out as plain text"
    is_private = names.may_hold_secret(f"{path} {dotted(key)}")
    if is_private or not all(_HARMLESS.fullmatch(str(each)) for each in (old, new)):
        return "has another value (not shown, as it may be secret)"
    return f"was {old}, and is now {new}"
