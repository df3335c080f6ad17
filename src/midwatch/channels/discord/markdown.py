"""Discord shows Markdown by itself. This rewrites the few forms that it leaves raw."""

import re
from collections.abc import Iterator
from itertools import groupby

_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")
_DEEP_HEADING = re.compile(r" {0,3}#{4,6} +(\S.*)")
_TABLE_RULE = re.compile(r"\|[ :|-]+")
_MARKUP = re.compile(r"[*`\\[<]|\|\||~~|(?<![a-zA-Z0-9])_")


def literal(text: str) -> str:
    """In a code block if any of it could be taken for markup. Escapes might double its length."""
    if not _MARKUP.search(text):
        return text
    return "```\n" + re.sub("``(?=`)", "``\u200b", text) + "\n```"


def render(text: str) -> str:
    lines: list[str] = []
    for is_row, run in groupby(_lines(text), key=lambda each: each[1]):
        block = [line for line, _ in run]
        is_table = is_row and len(block) > 1 and _TABLE_RULE.fullmatch(block[1].strip())
        lines += ["```", *block, "```"] if is_table else block
    return "\n".join(lines)


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it may be a table's row."""
    opened = ""
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line)
        if fence and not opened:
            opened = fence[1]
            yield line.replace(opened, "```", 1) if "~" in opened else line, False
        elif fence and fence[1].startswith(opened) and not fence[2].strip():
            yield "```" if "~" in opened else line, False
            opened = ""
        elif not opened and (heading := _DEEP_HEADING.fullmatch(line)):
            yield f"**{heading[1].strip().strip('*')}**", False
        else:
            yield line, not opened and line.lstrip().startswith("|")
