"""Brings the cache of a repository's issues up to date, from wherever the last run stopped.

The first run walks the list: all of it, or what is open and what was updated since the window's
start. Every run then walks the updates, which also catches whatever changed on a page that had
already been read. The list is walked by time of creation, in which an update moves no row.
"""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from midwatch.core.clock import instant
from midwatch.core.errors import NotFound, Unavailable
from midwatch.core.timing import DAWN
from midwatch.radar import issues
from midwatch.radar.cache import Cache
from midwatch.radar.github.api import Answer, Api
from midwatch.radar.issues import Caveat, Data, Issue
from midwatch.radar.rows import read_row

# A deleted or transferred issue is in no list of updates. Only a fresh start drops it.
KEPT_FOR = timedelta(days=7)

_NOTE = "fetch"
_PAGE_ROWS = 100
_LAG = timedelta(minutes=1)  # for an update to show in the list


class _Walk(Struct):
    first_url: str
    url: str
    is_of_updates: bool
    pages: int = 0
    began_at: datetime = DAWN


class _State(Struct):
    walks: list[_Walk] = []  # that are not finished
    covers: datetime | None = None  # after them: all that is open, or was updated since this
    mark: datetime | None = None  # an update since this may be missing
    newest: datetime = DAWN  # of the events that were seen
    taken_at: datetime | None = None
    whole_at: datetime | None = None  # when the first walks ended
    etags: dict[str, str] = {}  # of the last list of updates, if it had one page
    is_refresh: bool = False  # the first walks go over older rows, which keep their date till then


async def fetch(api: Api, repo: str, since: datetime, cache: Cache) -> Data:
    """What GitHub would not give is a caveat, unless it gave nothing."""
    waited_s = 0
    while not cache.claim():
        if waited_s >= api.most_wait_s:
            raise Unavailable(
                f"Another run is fetching {repo}. Let it end, or allow a longer --wait"
            )
        if not waited_s:
            api.tell(f"{repo}: waiting for another run that is fetching it")
        await api.clock.sleep(1)
        waited_s += 1
    try:
        return await _fetch(api, repo, since, cache)
    finally:
        cache.release()


async def _fetch(api: Api, repo: str, since: datetime, cache: Cache) -> Data:
    fetcher, caveats = _Fetcher(api, repo, cache), []
    try:
        await fetcher.run(since)
    except Unavailable as error:
        if fetcher.state.taken_at is None:
            raise Unavailable(f"{repo} could not be read: {error}") from None
        is_whole = all(walk.is_of_updates for walk in fetcher.state.walks)
        lost = "the latest changes" if is_whole else "issues"
        said = f"The fetch was interrupted, so {lost} are missing; the next run goes on. {error}."
        caveats.append(Caveat("interrupted", said, partial=True))
    rows = cache.rows()
    # A row that was cached before a renaming has the old name.
    name = max(rows, key=lambda row: row.last_event_at).repo if rows else ""
    name = name or repo
    return Data(
        name=name,
        rows=[row if row.repo == name else replace(row, repo=name) for row in rows],
        taken_at=fetcher.state.taken_at,
        caveats=caveats,
        is_interrupted=bool(caveats),
    )


class _Fetcher:
    def __init__(self, api: Api, repo: str, cache: Cache) -> None:
        self._api, self._repo, self._cache = api, repo, cache
        self.state = cache.note(_NOTE, _State) or _State()

    async def run(self, since: datetime) -> None:
        now = instant(self._api.clock.now_ms())
        if self.state.whole_at and now - self.state.whole_at > KEPT_FOR:
            self.state = _State(taken_at=self.state.taken_at, is_refresh=True)
            self._cache.doubt_rows({_NOTE: self.state})
        state = self.state
        if state.covers is None or since < state.covers:
            self._plan("all", since)
            if state.covers is None and since > DAWN:
                self._plan("open", DAWN)
            state.covers = since
        await self._finish_walks()
        state.whole_at = state.whole_at or now
        # While nothing changes this stays the same, so that GitHub can answer 304.
        quiet_since = max(state.newest, state.covers)
        self._plan("all", min(state.mark or DAWN, quiet_since), is_of_updates=True)
        await self._finish_walks()
        self._cache.drop_doubted()

    def _plan(self, which: str, since: datetime, *, is_of_updates: bool = False) -> None:
        # An ETag speaks for the first page only, so that is where any update must show.
        order = "updated" if is_of_updates else "created"
        query = {"state": which, "sort": order, "direction": "desc"}
        query |= {"since": f"{since:%Y-%m-%dT%H:%M:%SZ}"} if since > DAWN else {}
        url = self._api.root / "repos" / self._repo / "issues" % query % {"per_page": _PAGE_ROWS}
        self.state.walks.append(_Walk(str(url), str(url), is_of_updates))

    async def _finish_walks(self) -> None:
        for walk in list(self.state.walks):
            answer, seen = await self._page(walk), set[str]()
            if walk.pages and answer.status in (400, 422):
                self._api.tell(f"{self._repo}: the saved cursor was refused; starting again")
                walk.url, walk.pages = walk.first_url, 0
                answer = await self._page(walk)
            while True:
                seen.add(walk.url)
                self._take(walk, answer, self._rows(walk, answer))
                if not answer.next_url:
                    break
                if walk.url in seen or walk.pages * _PAGE_ROWS >= issues.MOST_ROWS:
                    raise Unavailable(f"GitHub's pages go round, or past {issues.MOST_ROWS:,} rows")
                answer = await self._page(walk)

    async def _page(self, walk: _Walk) -> Answer:
        etag = self.state.etags.get(walk.url) if walk.is_of_updates else None
        return await self._api.get(URL(walk.url, encoded=True), etag)

    def _rows(self, walk: _Walk, answer: Answer) -> list[Issue]:
        if answer.status == 304 and walk.url in self.state.etags:
            return []
        if answer.status in (403, 404, 410, 451) and not walk.pages:
            hint = "Check its name; a private one needs a GITHUB_TOKEN that can read its issues"
            raise NotFound(f"GitHub gives no issues for {self._repo} ({answer}). {hint}")
        if answer.status != 200 or not isinstance(answer.body, list):
            raise Unavailable(f"GitHub gave no list of issues ({answer})")
        try:
            return [read_row(row) for row in answer.body]
        except ValueError as error:
            raise Unavailable(f"A row on GitHub's page {walk.pages + 1:,} {error}") from None

    def _take(self, walk: _Walk, answer: Answer, rows: list[Issue]) -> None:
        state = self.state
        walk.began_at = walk.began_at if walk.pages else answer.at
        walk.url, walk.pages = answer.next_url or walk.url, walk.pages + 1
        state.mark = state.mark or walk.began_at - _LAG
        state.newest = max([state.newest, *(row.last_event_at for row in rows)])
        is_up_to_date = walk.is_of_updates and not answer.next_url
        if is_up_to_date:
            state.mark = walk.began_at - _LAG
            state.etags = {walk.url: answer.etag} if answer.etag and walk.pages == 1 else {}
        if is_up_to_date or not (state.whole_at or state.is_refresh):
            state.taken_at = max(answer.at, state.newest)
        if not answer.next_url:
            state.walks.remove(walk)
        self._cache.write(rows, {_NOTE: state})
        self._api.tell(f"{self._repo}: {self._cache.count():,} issues and pull requests are read")
