"""File names as text that can be typed back, and the names that are ours."""

import os
import re

KEEP = ".midwatch-keep"
ADOPTED = ".midwatch-scratch"
QUARANTINE = ".midwatch-quarantine"
RESTORING = ".midwatch-restoring"

_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


def spelled(name: str | os.PathLike[str]) -> str:
    """For JSON. A byte that is not UTF-8 is \\xNN, and so is a backslash that looks like one."""
    name = os.fspath(name)
    if name.isascii() and "\\" not in name:
        return name
    return _ESCAPE.sub(rb"\\x5cx\1", os.fsencode(name)).decode(errors="backslashreplace")


def printable(text: str) -> str:
    """For a terminal: one line, with nothing invisible in it."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else _escaped(each) for each in text)
    return re.sub("^ | $", r"\\x20", text) if text != text.strip() else text


def unspelled(text: str) -> str:
    """Undoes both."""
    if "\\" not in text and text.isascii():
        return text
    raw = text.encode(errors="surrogateescape")
    return os.fsdecode(_ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), raw))


def _escaped(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
