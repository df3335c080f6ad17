"""Changing one key of a text by splicing, so that every other character stays as it was."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple


class Node(NamedTuple):
    """Where a value lies in the text. Only a mapping has members."""

    start: int
    end: int
    style: Literal["value", "block", "braces", "env"] = "value"
    members: tuple["Member", ...] = ()

    def member(self, key: str) -> "Member | None":
        """The last of that name, which is the one that counts."""
        return next((each for each in reversed(self.members) if each.key == key), None)


class Member(NamedTuple):
    key: str
    start: int
    after_colon: int
    value: Node


Key = tuple[str, ...]


def descend(root: Node, key: Key) -> list[Member]:
    """The members along `key`, as far as they exist."""
    trail: list[Member] = []
    for name in key:
        if not (found := (trail[-1].value if trail else root).member(name)):
            break
        trail.append(found)
    return trail


def put(text: str, root: Node, key: Key, literal: str, name: Callable[[str], str]) -> str:
    """`name` spells a key between braces."""
    trail = descend(root, key)
    parent, rest = trail[-1].value if trail else root, key[len(trail) :]
    if not rest:
        bare = parent.start == trail[-1].after_colon == parent.end and root.style != "env"
        return text[: parent.start] + " " * bare + literal + text[parent.end :]
    if parent.style == "braces":
        for inner in reversed(rest[1:]):
            literal = f"{{{name(inner)}: {literal}}}"
        return _into_braces(text, parent, f"{name(rest[0])}: {literal}")
    if parent.style == "env":
        return _appended(text, [f"{rest[0]}={literal}"])
    inside = _indent(text, trail[-1].start) + "  " if trail else ""
    indent = _indent(text, parent.members[0].start) if parent.members else inside
    lines = [f"{indent}{'  ' * depth}{each}:" for depth, each in enumerate(rest)]
    lines[-1] += f" {literal}"
    if not trail:
        return _appended(text, lines)
    if not parent.members:  # a null, however it is spelled
        text = text[: trail[-1].after_colon] + text[parent.end :]
    return _below(text, trail[-1].after_colon, lines)


def drop(text: str, root: Node, key: Key) -> str:
    *above, member = descend(root, key)
    parent = above[-1].value if above else root
    start, end = member.start, member.value.end
    if parent.style == "braces":
        if comma := re.compile(r"\s*,[ \t]?").match(text, end):
            end = comma.end()
        elif before := re.search(r",\s*\Z", text[:start]):
            return text[: before.start()] + text[end:]
    text = _cut(text, start, end)
    if above and parent.style == "block" and len(parent.members) == 1:
        at = above[-1].after_colon  # left bare it would be null, which is not an empty mapping
        return text[:at] + " {}" + text[at:]
    return text


def _into_braces(text: str, parent: Node, entry: str) -> str:
    inside = parent.start + 1
    if not parent.members:
        return text[:inside] + entry + text[inside:]
    first = parent.members[0].start
    if re.compile(r"[ \t]*(?://.*|#.*)?\r?\n").match(text, inside):
        return _below(text, inside, [f"{_indent(text, first)}{entry},"])
    return f"{text[:first]}{entry}, {text[first:]}"


def _cut(text: str, start: int, end: int) -> str:
    """With its line, if nothing else is on it."""
    first, last = _line_start(text, start), _line_end(text, end)
    if (text[first:start] + text[end:last]).strip():
        return text[:start] + text[end:]
    return text[:first] + text[last:].removeprefix("\r").removeprefix("\n")


def _below(text: str, at: int, lines: list[str]) -> str:
    end = _line_end(text, at)
    return text[:end] + "".join(_newline(text) + line for line in lines) + text[end:]


def _appended(text: str, lines: list[str]) -> str:
    newline = _newline(text)
    unfinished = bool(text) and not text.endswith(("\n", "\r"))
    return text + newline * unfinished + "".join(line + newline for line in lines)


def _newline(text: str) -> str:
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"


def _indent(text: str, at: int) -> str:
    line = text[_line_start(text, at) : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def _line_end(text: str, at: int) -> int:
    found = re.compile(r"[\r\n]").search(text, at)
    return found.start() if found else len(text)
