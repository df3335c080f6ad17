"""Issues as GitHub writes them."""

from datetime import UTC, datetime, timedelta

START = datetime(2026, 11, 1, tzinfo=UTC)


def stamp(at):
    return at and f"{at:%Y-%m-%dT%H:%M:%SZ}"


def day(number):
    """Days after the 1st of November."""
    return None if number is None else stamp(START + timedelta(days=number))


def issue(number, opened=0, closed=None, *labels, repo="acme/agent", updated=None, **more):
    return {
        "url": f"https://api.github.example/repos/{repo}/issues/{number}",
        "repository_url": f"https://api.github.example/repos/{repo}",
        "html_url": f"https://github.example/{repo}/issues/{number}",
        "number": number,
        "title": f"Issue {number}",
        "labels": [{"name": name, "color": "ededed"} for name in labels],
        "state": "open" if closed is None else "closed",
        "comments": 0,
        "created_at": day(opened),
        "updated_at": day(max(each for each in (opened, closed, updated) if each is not None)),
        "closed_at": day(closed),
        "body": "It broke.",
        "closed_by": None,
        "state_reason": None if closed is None else "completed",
    } | more


def pull(number, opened=0, closed=None, *, merged=False, **more):
    row = issue(number, opened, closed, state_reason=None, **more)
    page = row["html_url"].replace("/issues/", "/pull/")
    return row | {"html_url": page, "pull_request": {"merged_at": day(closed) if merged else None}}


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def as_gh(row, *fields):
    whole = {
        "number": row["number"],
        "title": row["title"],
        "url": row["html_url"],
        "labels": row["labels"],
        "state": row["state"].upper(),
        "stateReason": (row["state_reason"] or "").upper(),
        "comments": [{"body": "Me too"}] * int(row["comments"]),
        "createdAt": row["created_at"],
        "updatedAt": row["updated_at"],
        "closedAt": row["closed_at"] or (None if row["number"] % 2 else "0001-01-01T00:00:00Z"),
    }
    return {name: whole[name] for name in fields or whole}
