"""The manual's pages, and what is written in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def commands(page):
    """An indented line goes on from the one before. A block that sets a variable stays whole."""
    for block in blocks(page, "sh"):
        is_one = re.search(r"^\w+=[\"$]", block, re.M)
        yield from [block] if is_one else re.split(r"\n(?=\S)", block.strip())
