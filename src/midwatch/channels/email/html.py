"""The text of an HTML mail, with its links, and its quotations marked as plain mail marks them."""

import re
from html import unescape
from html.parser import HTMLParser

# Word's <![if ...]> makes some versions of the parser raise. Outlook's <![endif]--> ends a comment.
_CONDITION = re.compile(r"<!\[(?:(?!-->)[^<>])*>?")
_MOST_UNFINISHED = 5
_UNSHOWN = ("script", "style", "title")
_LINES = ("div", "li", "tr", "dt", "dd")
_PARAGRAPHS = ("p", "pre", "blockquote", "table", "ul", "ol", "hr", "h1", "h2", "h3", "h4")
_DEEPEST_QUOTE = 10


def text_of(html: str) -> str:
    reader = _Reader()
    reader.feed(_CONDITION.sub("", html))
    # Not `close`: in many Pythons it takes quadratic time over what follows an unfinished tag.
    for _ in range(_MOST_UNFINISHED):
        if not (rest := reader.rawdata).startswith("<"):
            break
        reader.reset()
        reader.handle_data("<")
        reader.feed(rest[1:])
    reader.handle_data(unescape(reader.rawdata))
    reader.end_line()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(reader.lines)).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._line: list[str] = []
        self._link, self._link_at = "", 0
        self._open = dict.fromkeys((*_UNSHOWN, "pre", "blockquote"), 0)

    def end_line(self, even_if_empty: bool = False) -> None:
        line = "".join(self._line)
        line = line.rstrip() if self._open["pre"] else " ".join(line.split())
        if line or even_if_empty:
            marks = "> " * min(self._open["blockquote"], _DEEPEST_QUOTE)
            self.lines.append((marks + line).rstrip())
        self._line, self._link_at = [], 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._cross(tag, 1)
        if tag == "br":
            self.end_line(even_if_empty=True)
        elif tag == "a":
            self._link, self._link_at = dict(attrs).get("href") or "", len(self._line)
        elif tag == "img" and (description := dict(attrs).get("alt")):
            self._line.append(f"[{description}]")
        else:
            self._line.append({"li": "- ", "td": " ", "th": " "}.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            if self._link.startswith("http") and not self._shows_link():
                self._line.append(f" ({self._link})")
            self._link = ""
        self._cross(tag, -1)

    def handle_data(self, data: str) -> None:
        if any(self._open[tag] for tag in _UNSHOWN):
            return
        *whole, rest = data.split("\n") if self._open["pre"] else [data]
        for line in whole:
            self._line.append(line)
            self.end_line(even_if_empty=True)
        self._line.append(rest)

    def _shows_link(self) -> bool:
        return self._link.rstrip("/") in "".join(self._line[self._link_at :])

    def _cross(self, tag: str, inwards: int) -> None:
        if tag in _LINES or tag in _PARAGRAPHS:
            self.end_line()
        if tag in self._open:
            self._open[tag] = max(self._open[tag] + inwards, 0)
        if tag in _PARAGRAPHS and inwards < 0:
            self.end_line(even_if_empty=True)
