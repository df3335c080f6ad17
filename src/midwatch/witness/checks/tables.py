"""The records in a CSV, JSON or JSON Lines text. What is not read whole is not read at all."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from midwatch.core.expressions import Failed
from midwatch.core.secrets import excerpt
from midwatch.witness.checks import texts
from midwatch.witness.checks.base import CannotTell
from midwatch.witness.checks.probe import Fault

Record = dict[str, Any]

_HEADER_WITHIN_LINES = 20
_MORE = re.compile(r"(has_?(more|next)(_?page)?|more|(@odata\.)?next\w*|after)", re.I)
_TOTAL = re.compile(r"total_?(count|items|results|records|size)|total|count", re.I)
_ENVELOPES = ("meta", "links", "pagination", "paging", "page_info", "pageInfo", "response_metadata")


def field(record: object, name: str) -> object:
    """By its name, or by a path such as amount.value. Failed where there is none."""
    if isinstance(record, dict) and name in record:
        return record[name]
    head, dot, rest = name.partition(".")
    if dot and isinstance(record, dict) and head in record:
        return field(record[head], rest)
    return Failed(f"there is no {name!r}")


def from_text(text: str, items: str | None, needed: Collection[str]) -> Iterator[Record]:
    if not text.strip():
        raise Fault("empty-result", "it holds nothing, not even a header")
    if not re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text):
        return _from_csv(text, needed)
    whole = texts.json(text, Decimal)
    if isinstance(whole, Failed) and not isinstance(_line(text.lstrip().split("\n", 1)[0]), Failed):
        return _from_lines(text)
    document = texts.required_json(text, Decimal) if isinstance(whole, Failed) else whole
    if not items and not any(isinstance(field(document, name), Failed) for name in needed):
        return _from_lines(text) if "\n" not in text.strip() else iter(listed([document], None))
    records = listed(document, items)
    if sign := sign_of_more(document):
        raise CannotTell(f"it is one page of a longer list ({sign})")
    return iter(records)


def listed(document: object, items: str | None) -> list[Record]:
    """The list at `items`; or the document itself, or the one list in it."""
    found = field(document, items) if items else document
    if not items and isinstance(document, dict):
        lists = {key: value for key, value in document.items() if isinstance(value, list)}
        if len(lists) > 1:
            raise CannotTell(f"it holds several lists ({', '.join(lists)}). Name one with `items`.")
        if "errors" not in lists:
            found = next(iter(lists.values()), None)
    if not isinstance(found, list) or not all(isinstance(record, dict) for record in found):
        where = f" at {items!r}" if items else ""
        raise Fault("malformed", f"it holds no list of objects{where}", excerpt(str(document)))
    return found


def sign_of_more(document: object, count: int | None = None) -> str | None:
    """What says that the list goes on. A total counts only with `count`: a file's may be money."""
    if not isinstance(document, dict):
        return None
    for part in (document, *(document.get(name) for name in _ENVELOPES)):
        for key, value in part.items() if isinstance(part, dict) else ():
            if value and _MORE.fullmatch(key):
                return f"it has {key}"
            if count is not None and _TOTAL.fullmatch(key) and type(value) is int and value > count:
                return f"{key} is {value:,}, and {count:,} were read"
    return None


def _line(line: str) -> object:
    found = texts.json(line, Decimal)
    return found if isinstance(found, dict | Failed) else Failed("it is no object")


def _from_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        if not isinstance(record := _line(line), dict):
            raise Fault("malformed", f"line {number} is no JSON object", excerpt(line))
        yield record


def _from_csv(text: str, needed: Collection[str]) -> Iterator[Record]:
    lines = io.StringIO(text, newline="")
    header, delimiter, above = _header(lines, needed)
    last_needed = max(header.index(name) for name in needed)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if len(cells) <= last_needed or any(cells[len(header) :]):
                raise csv.Error(f"it has {len(cells)} cells, and the header {len(header)}")
            yield dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise Fault("malformed", f"line {above + reader.line_num}: {error}") from None


def _header(lines: Iterator[str], needed: Collection[str]) -> tuple[list[str], str, int]:
    """The first line that names the needed columns, which passes over titles, and its delimiter."""
    spelled = {_loose(name): name for name in needed}
    first = ""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        first = first or line.strip()
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            header = [spelled.get(_loose(cell), cell.strip()) for cell in cells]
            if all(name in header for name in needed):
                if twice := [name for name in needed if header.count(name) > 1]:
                    raise CannotTell(f"it has two columns named {twice[0]!r}")
                return header, delimiter, number
    if "\0" in first:
        raise Fault("malformed", "it is not text. Export a spreadsheet as CSV, unpack an archive")
    columns = ", ".join(needed)
    raise Fault("malformed", f"no line at its top names the columns {columns}", excerpt(first))


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
