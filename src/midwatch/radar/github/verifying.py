"""Reads cited issues again, so that a report does not call open what has since been closed."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from midwatch.core.clock import instant
from midwatch.core.errors import Unavailable
from midwatch.radar.github import links
from midwatch.radar.github.api import Api
from midwatch.radar.issues import Issue, Key
from midwatch.radar.report import Correction, Verification
from midwatch.radar.rows import read_row


class _Unread(Exception):
    """This one issue; others may still be read."""


class Verifier:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._trouble = ""  # once GitHub has stopped answering, it is not asked again
        self.result = Verification(instant(api.clock.now_ms()).replace(microsecond=0))

    async def reread(self, issues: Sequence[Issue]) -> dict[Key, Issue | None]:
        """Each that could be read, as it is now: None if it has gone."""
        found: dict[Key, Issue | None] = {}
        for issue in issues:
            try:
                found[issue.key] = await self._read(issue)
            except _Unread as error:
                self.result.unread.append(Correction(issue.repo, issue.number, str(error)))
        found |= await self._relinked([issue for issue in found.values() if issue])
        self.result.read += len(found)
        for old in issues:
            if detail := "; ".join(_changes(old, found.get(old.key, old))):
                self.result.corrected.append(Correction(old.repo, old.number, detail))
        return found

    async def _read(self, old: Issue) -> Issue | None:
        if not old.repo:
            raise _Unread("the dump does not name its repository; with gh, add url to --json")
        if self._trouble:
            raise _Unread(self._trouble)
        self._api.tell(f"{old.repo}: reading #{old.number} again")
        try:
            url = self._api.root / "repos" / old.repo / "issues" / str(old.number)
            answer = await self._api.get(url)
        except Unavailable as error:
            self._trouble = str(error)
            raise _Unread(self._trouble) from None
        if answer.status == 410:
            return None
        if answer.status != 200:  # a 404 may only mean that we may not read it
            raise _Unread(str(answer))
        try:
            new = read_row(answer.body)
        except ValueError as error:
            raise _Unread(f"GitHub's answer {error}") from None
        if new.number != old.number:  # transferred
            return None
        if new.created_at != old.created_at:
            raise _Unread("this server has another issue of that number; check GITHUB_API_URL")
        return _updated(old, new)

    async def _relinked(self, issues: list[Issue]) -> dict[Key, Issue]:
        found: dict[Key, Issue] = {}
        if self._api.has_token and not self._trouble:
            try:
                async for batch in links.linked(self._api, issues):
                    found |= {issue.key: issue for issue in batch}
            except Unavailable as error:
                self.result.links_unread = str(error)
        elif issues:
            self.result.links_unread = self._trouble or "that needs GITHUB_TOKEN"
        return found


def _updated(old: Issue, new: Issue) -> Issue:
    """Only in what the source gave for all, or a few issues would stand for the whole project."""
    if old.is_open is not None and old.is_open != new.is_open:
        old = replace(
            old,
            is_open=new.is_open,
            closed_at=new.closed_at,
            reason=new.reason,
            closer=new.closer,
            has_fix=None,
        )
    return replace(
        old,
        title=old.title and new.title,
        labels=None if old.labels is None else new.labels,
        comments=None if old.comments is None else new.comments,
    )


def _changes(old: Issue, new: Issue | None) -> Iterator[str]:
    if new is None:
        yield "was deleted or transferred"
        return
    if old.is_open != new.is_open:
        yield "was reopened" if new.is_open else "was closed"
    if set(old.labels or ()) != set(new.labels or ()):
        yield "has other labels"
    if old.title != new.title:
        yield "has another title"
    if None not in (old.has_fix, new.has_fix) and old.has_fix != new.has_fix:
        yield "has a fix PR now" if new.has_fix else "has lost its fix PR"
