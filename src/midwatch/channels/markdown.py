"""Markdown as plain text plus styled spans.

Telegram's own markup is refused whole over one stray character. Spans need no escaping, and can be
cut anywhere. Lines keep their own layout: only what a chat can show differently is interpreted.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`~]*)")
_LANGUAGE = re.compile(r"[A-Za-z][A-Za-z0-9+#_-]{0,31}")
_HEADING = re.compile(r" {0,3}#{1,6} +(\S.*)")
_TABLE_RULE = re.compile(r"\|[ :|-]*-[ :|-]*\|")
_MARKUP = re.compile(r"[*_~`\[]")
_STYLES = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_LINKABLE = re.compile(r"https?://\S{1,1000}", re.I)  # not tg://, which can ping a user
_LONGEST_STYLED_LINE = 8_000  # the parser's time grows faster than its input


class Span(Struct, frozen=True):
    """Offsets count code points."""

    start: int
    end: int
    type: str
    url: str | None = None
    language: str | None = None


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.spans: list[Span] = []
        self.length = 0

    def write(self, text: str) -> None:
        self.pieces.append(text)
        self.length += len(text)

    def style(
        self, start: int, kind: str, url: str | None = None, language: str | None = None
    ) -> None:
        if self.length > start:
            self.spans.append(Span(start, self.length, kind, url, language))


def render(source: str) -> tuple[str, list[Span]]:
    out = _Writer()
    for number, (kind, lines, language) in enumerate(_blocks(re.split(r"\r?\n", source))):
        out.write("\n" if number else "")
        start = out.length
        for row, line in enumerate(lines):
            out.write("\n" if row else "")
            if kind == "pre":
                out.write(line)
            else:
                _inline(out, line)
        if kind:
            out.style(start, kind, language=language)
    return "".join(out.pieces), sorted(out.spans, key=lambda span: (span.start, -span.end))


def _blocks(lines: list[str]) -> Iterator[tuple[str | None, list[str], str | None]]:
    at = 0
    while at < len(lines):
        line, end = lines[at], at + 1
        if len(line) < 200 and (fence := _FENCE.fullmatch(line)):
            while end < len(lines) and not _closes(lines[end].strip(), fence[1]):
                end += 1
            rest, code = fence[2].strip(), lines[at + 1 : end]
            if code and _LANGUAGE.fullmatch(rest):
                yield "pre", code, rest
            else:
                yield "pre", [rest, *code] if rest else code, None
            end += 1
        elif line.startswith("> "):
            end = _run_end(lines, at, ">")
            yield "blockquote", [row[1:].removeprefix(" ") for row in lines[at:end]], None
        elif line.startswith("|") and end < len(lines) and _is_table_rule(lines[end].strip()):
            end = _run_end(lines, at, "|")
            yield "pre", lines[at:end], None
        elif heading := _HEADING.fullmatch(line):
            yield "bold", [heading[1]], None
        else:
            yield None, [line], None
        at = end


def _closes(line: str, fence: str) -> bool:
    return line.startswith(fence) and not line.strip(fence[0])


def _is_table_rule(line: str) -> bool:
    return len(line) < 1_000 and _TABLE_RULE.fullmatch(line) is not None


def _run_end(lines: list[str], at: int, prefix: str) -> int:
    return next((n for n in range(at, len(lines)) if not lines[n].startswith(prefix)), len(lines))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # No HTML, entities or backslash escapes: <b>, &amp; and C:\_dir stay as they were written.
    return MarkdownIt("zero").enable(["backticks", "emphasis", "strikethrough", "link", "image"])


def _inline(out: _Writer, line: str) -> None:
    if len(line) > _LONGEST_STYLED_LINE or not _MARKUP.search(line):
        out.write(line)
        return
    tokens = _parser().parseInline(line)[0].children or []
    opened: list[tuple[int, Token, bool]] = []
    for at, token in enumerate(tokens):
        start = out.length
        if token.nesting > 0:
            literal = _is_literal(tokens, at)
            opened.append((start, token, literal))
            out.write(token.markup if literal else "")
        elif token.nesting < 0:
            _close(out, *opened.pop())
        elif token.type == "image":
            out.write(token.content)
            _link(out, start, str(token.attrs["src"]))
        else:
            out.write(token.content)
            if token.type == "code_inline":
                out.style(start, "code")


def _close(out: _Writer, start: int, opener: "Token", literal: bool) -> None:
    if literal:
        out.write(opener.markup)
    elif opener.tag == "a":
        _link(out, start, str(opener.attrs["href"]))
    else:
        out.style(start, _STYLES[opener.tag])


def _link(out: _Writer, start: int, url: str) -> None:
    if out.length > start and _LINKABLE.fullmatch(url):
        out.style(start, "text_link", url)
    else:
        out.write(f" ({url})" if out.length > start else url)


def _is_literal(tokens: Sequence["Token"], at: int) -> bool:
    """2*3*4, src/*/*.py and __init__ are not emphasis, whatever CommonMark says."""
    markup = tokens[at].markup
    before = tokens[at - 1].content[-1:] if at else ""
    inside = tokens[at + 1].content
    if markup == "__":
        return inside.isidentifier() and inside.isascii()
    if not markup.startswith(("*", "_")):
        return False
    glued = before.isascii() and (before.isalnum() or before in ("/", "\\", ")"))
    return glued or inside.startswith((".", "/"))
