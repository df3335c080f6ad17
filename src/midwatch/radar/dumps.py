"""A saved list of issues, and the signs that it is not the whole list."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.limits import storable
from midwatch.core.paths import is_file
from midwatch.core.secrets import excerpt
from midwatch.radar import issues, stream
from midwatch.radar.issues import Caveat, Data, Issue, Key
from midwatch.radar.rows import read_row

_DEFAULT_PAGE = 30
_FULL_PAGE = 100
_LATEST_START = 100  # pull requests and deleted issues use up some of the first numbers


def read(path: Path) -> Data:
    dump = _Dump(path)
    read_rows = list(dump.rows())
    rows = _latest(_named(read_rows))
    if dump.refusal and not rows:
        raise InvalidInput(f"{path} holds no issues, but an error from GitHub: {dump.refusal}")
    repos = {row.repo for row in rows}
    data = Data(
        name=(repos.pop() if len(repos) == 1 else "") or storable(path.name),
        rows=rows,
        taken_at=max((row.last_event_at for row in rows), default=None),
        is_dump=True,
        repeats=len(read_rows) - len(rows),
    )
    if is_file(path):
        data.saved_at = datetime.fromtimestamp(int(path.stat().st_mtime), UTC)
    data.caveats = [*dump.caveats(len(read_rows), len(rows)), *_one_sided(data.issues)]
    data.caveats += _late_start(rows)
    return data


class _Dump:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._matches: int | None = None  # as a search states it
        self._timed_out = False
        self.refusal = ""  # `gh api` prints an error's body among the pages

    def rows(self) -> Iterator[Issue]:
        for place, (line, row) in enumerate(self._unwrapped(), 1):
            if place > issues.MOST_ROWS:
                raise TooLarge(f"{self._path} holds more than {issues.MOST_ROWS:,} rows")
            try:
                yield read_row(row, stand_in=-place)
            except ValueError as error:
                number = row.get("number") if isinstance(row, dict) else None
                known = f", #{number}" if type(number) is int else ""
                raise InvalidInput(
                    f"{self._path}: row {place:,} (line {line:,}{known}) {error}"
                ) from None

    def _unwrapped(self) -> Iterator[tuple[int, object]]:
        for line, value in stream.objects(self._path):
            if "number" in value:
                yield line, value
            elif isinstance(items := value.get("items", value.get("issues")), list):
                self._timed_out |= value.get("incomplete_results") is True
                if type(total := value.get("total_count")) is int:
                    self._matches = max(total, self._matches or 0)
                yield from ((line, item) for item in items)
            elif isinstance(value.get("message"), str):
                self.refusal = excerpt(value["message"])
            else:
                yield line, value

    def caveats(self, count: int, distinct: int) -> Iterator[Caveat]:
        if self.refusal:
            said = f"The dump was interrupted by an error from GitHub: {self.refusal}"
            yield Caveat("interrupted", said, partial=True)
        if self._timed_out:
            said = "The search timed out, and GitHub marked its results as incomplete."
            yield Caveat("incomplete-search", said, partial=True)
        if self._matches is not None and self._matches > distinct:
            said = f"The search matched {self._matches:,} rows, and the dump holds {distinct:,}."
            yield Caveat("capped", f"{said} A search gives 1,000 at most.", partial=True)
        elif self._matches is None and (cap := next(filter(_is_round, (count, distinct)), 0)):
            said = (
                f"The dump has exactly {cap:,} rows, so it may be capped: gh gives 30 without "
                "--limit, a page holds 100, and a search or a filter gives 1,000."
            )
            yield Caveat("capped", said, partial=True)


def _is_round(count: int) -> bool:
    return count == _DEFAULT_PAGE or not count % _FULL_PAGE


def _late_start(rows: list[Issue]) -> Iterator[Caveat]:
    """Lists come newest first, so a limit of any size cuts off the lowest numbers."""
    if (lowest := min((row.number for row in rows), default=0)) > _LATEST_START:
        said = (
            f"The dump starts at number {lowest}, so it may be capped or filtered: older issues "
            "that are open, or were closed in the window, would be missing."
        )
        yield Caveat("starts-late", said, partial=True)


def _one_sided(found: list[Issue]) -> Iterator[Caveat]:
    states = {issue.is_open for issue in found}
    if not found:
        yield Caveat("no-issues", "The dump holds no issues.", partial=True)
    elif len(states) == 1 and None not in states:
        absent = "closed" if True in states else "open"
        said = (
            f"The dump holds no {absent} issue, so it may have been filtered, and that none is "
            f"{absent} cannot be told. Save it with --state all, or state=all."
        )
        yield Caveat(f"no-{absent}-issues", said, partial=True)


def _named(rows: list[Issue]) -> Iterator[Issue]:
    """A row saved without its address may repeat one that was saved with it."""
    repos = {(row.number, row.created_at): row.repo for row in rows if row.repo}
    for row in rows:
        repo = row.repo or repos.get((row.number, row.created_at), "")
        yield row if repo == row.repo else replace(row, repo=repo)


def _latest(rows: Iterable[Issue]) -> list[Issue]:
    kept: dict[Key, Issue] = {}
    for row in rows:
        other = kept.setdefault(row.key, row)
        if other is not row and row.last_event_at >= other.last_event_at:
            kept[row.key] = row
    return list(kept.values())
