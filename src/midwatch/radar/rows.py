"""One row of the REST API or of `gh issue list --json`, as an Issue."""

import re
import reprlib
import sys
from datetime import UTC, datetime
from typing import Any

from midwatch.core import timing
from midwatch.core.limits import storable
from midwatch.radar.issues import Issue

REPO = r"[A-Za-z0-9][\w.-]{0,99}/(?!\.\.?(?:/|$))[\w.-]{1,100}"
LINKS = "closedByPullRequestsReferences"

_TITLE_CHARS = 1_000
_BODY_CHARS = 65_536
_PAGE = re.compile(rf"https?://[a-zA-Z0-9.:-]+/({REPO})/(issues|pull)/\d+", re.ASCII)
_IN_API = re.compile(rf"/repos/({REPO})(?:/(issues|pulls)/\d+)?$", re.ASCII)
_PROMISE = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? #(\d{1,9})\b", re.I)
_PULL_KEYS = ("pull_request", "pullRequest", "headRefName", "head")
_STATES = {"open": True, "closed": False, "merged": False}


def read_row(row: object, stand_in: int | None = None) -> Issue:
    """Raises ValueError, which says what is wrong with it. `stand_in` is for a missing number."""
    if not isinstance(row, dict):
        raise ValueError(f"is {reprlib.repr(row)}, and not an issue")
    if (created_at := _instant(row, "created_at", "createdAt")) is None:
        raise ValueError("has no created_at or createdAt. With gh, add the field to --json")
    repo, url, is_pull = _place(row)
    number = _count(row.get("number", url and url.rpartition("/")[2]), "number")
    if (number := stand_in if number is None else number) is None:
        raise ValueError("has no number")
    closed_at = _instant(row, "closed_at", "closedAt")
    is_open = _is_open(row, closed_at)
    is_merged = _is_merged(row)
    is_pull = is_pull or is_merged or any(row.get(key) not in (None, False) for key in _PULL_KEYS)
    said = _text(row, "state_reason") or _text(row, "stateReason")
    reason = storable(said).lower().replace(" ", "_") or None
    body = _text(row, "body")[:_BODY_CHARS] if is_pull else ""
    return Issue(
        repo=sys.intern(repo),
        number=number,
        title="" if is_pull else storable(_text(row, "title")[:_TITLE_CHARS]),
        url=url,
        is_open=is_open,
        created_at=created_at,
        updated_at=_instant(row, "updated_at", "updatedAt"),
        closed_at=None if is_open else closed_at,  # a reopened issue may keep its old date
        reason=reason,
        labels=_labels(row),
        comments=_comments(row),
        closer=None if is_open else login(row.get("closed_by")),
        has_fix=has_fix(row.get(LINKS), is_open, reason),
        is_pull=is_pull,
        is_merged=is_merged,
        promises=tuple(map(int, _PROMISE.findall(body))),
    )


def login(user: object) -> str | None:
    """REST ends an app's name in [bot], and GraphQL only gives its type."""
    user = user if isinstance(user, dict) else {"login": user}
    if not (name := storable(_text(user, "login"))):
        return None
    is_app = "Bot" in (user.get("type"), user.get("__typename"))
    return name.removesuffix("[bot]") + "[bot]" if is_app else name


def _in_utc(text: str) -> datetime:
    at = timing.iso(text)
    if not timing.DAWN.year <= at.year < timing.DUSK.year:
        raise ValueError("the year is out of range")
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)


def _text(row: dict[str, Any], key: str) -> str:
    value = row.get(key)
    if value is not None and not isinstance(value, str):
        raise ValueError(f"has {key} {reprlib.repr(value)}, which is not text")
    return value or ""


def _count(value: object, key: str) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"\d{1,12}", value):
        return int(value)
    if value is None:
        return None
    if (type(value) is int or type(value) is float) and 0 <= value < 10**12 and value % 1 == 0:
        return int(value)
    raise ValueError(f"has {key} {reprlib.repr(value)}, which is not a whole number")


def _instant(row: dict[str, Any], *keys: str) -> datetime | None:
    for key in keys:
        # Go, and so gh, writes the year 1 for no time at all.
        if (text := _text(row, key)) and not text.startswith("0001-01-01"):
            try:
                return _in_utc(text)
            except ValueError:
                raise ValueError(
                    f"has {key} {reprlib.repr(text)}, and not a time such as 2026-12-01T09:00:00Z"
                ) from None
    return None


def _is_open(row: dict[str, Any], closed_at: datetime | None) -> bool | None:
    if state := _text(row, "state").strip().lower():
        if state not in _STATES:
            raise ValueError(f"has state {reprlib.repr(state)}, which is neither open nor closed")
        return _STATES[state]
    if isinstance(row.get("closed"), bool):
        return not row["closed"]
    return closed_at is None if "closed_at" in row or "closedAt" in row else None


def _is_merged(row: dict[str, Any]) -> bool:
    pull = inner if isinstance(inner := row.get("pull_request"), dict) else row
    return bool(_instant(pull, "merged_at", "mergedAt")) or row.get("state") == "MERGED"


def _place(row: dict[str, Any]) -> tuple[str, str | None, bool]:
    """Its repository, a link that is safe to show, and whether that is to a pull request."""
    for key in ("html_url", "url"):
        if page := _PAGE.fullmatch(_text(row, key)):
            return page[1].lower(), page[0], page[2] == "pull"
    for key in ("url", "repository_url"):
        if named := _IN_API.search(_text(row, key)):
            return named[1].lower(), None, named[2] == "pulls"
    held = row.get("repository")
    name = _text(held, "nameWithOwner") or _text(held, "full_name") if type(held) is dict else held
    is_named = isinstance(name, str) and re.fullmatch(REPO, name, re.ASCII)
    return str(name).lower() if is_named else "", None, False


def _items(value: object, key: str) -> list[Any]:
    items = value.get("nodes") if isinstance(value, dict) else value
    if not isinstance(items, list):
        raise ValueError(f"has {key} {reprlib.repr(value)}, which is not a list")
    return items


def _labels(row: dict[str, Any]) -> tuple[str, ...] | None:
    if "labels" not in row:
        return None
    labels = (
        _text(label if isinstance(label, dict) else {"name": label}, "name")
        for label in _items(row["labels"] or [], "labels")
    )
    return tuple(sys.intern(storable(name[:_TITLE_CHARS])) for name in labels if name)


def _comments(row: dict[str, Any]) -> int | None:
    value = row.get("comments", row.get("commentsCount"))
    if isinstance(value, list):
        return len(value)
    return _count(value.get("totalCount") if isinstance(value, dict) else value, "comments")


def has_fix(links: object, is_open: bool | None, reason: str | None) -> bool | None:
    """A pull request that is still open did not close an issue, and a merged one did not cure an
    issue that was reopened. gh gives no states, but leaves out those that were given up."""
    if links is None:
        return None
    pulls = _items(links, LINKS)
    states = {_text(pull, "state") if isinstance(pull, dict) else None for pull in pulls}
    if is_open and reason == "reopened":
        fixing = {"OPEN"}
    else:
        fixing = {"MERGED", ""} if is_open is False else {"OPEN", "MERGED", ""}
    if states & fixing:
        return True
    return None if states & {"", None} else False  # null is one that the token may not read
