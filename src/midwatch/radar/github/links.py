"""Which issues have a fix, and who closed them. Only GraphQL says, and only with a token."""

from collections.abc import AsyncIterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from midwatch.core.errors import Unavailable
from midwatch.radar.github.api import Api
from midwatch.radar.issues import Issue
from midwatch.radar.rows import LINKS, has_fix, login

_BATCH = 50
_QUERY = """
query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { %s } }
fragment links on Issue {
  closedByPullRequestsReferences(first: 20, includeClosedPrs: true) { nodes { state } }
  timelineItems(last: 1, itemTypes: [CLOSED_EVENT]) {
    nodes { ... on ClosedEvent { actor { __typename login } closer { __typename } } }
  }
}
"""


async def linked(api: Api, issues: Sequence[Issue]) -> AsyncIterator[list[Issue]]:
    """Those that GitHub knows, with what it said, a batch at a time. Raises Unavailable."""
    for repo, group in groupby(sorted(issues, key=_repo), _repo):
        own = list(group)
        for start in range(0, len(own), _BATCH):
            yield await _batch(api, repo, own[start : start + _BATCH])
            api.tell(f"{repo}: links of {min(start + _BATCH, len(own)):,} of {len(own):,} are read")


def _repo(issue: Issue) -> str:
    return issue.repo


async def _batch(api: Api, repo: str, issues: list[Issue]) -> list[Issue]:
    owner, _, name = repo.partition("/")
    fields = " ".join(f"i{i.number}: issue(number: {i.number}) {{ ...links }}" for i in issues)
    answer = await api.graphql(_QUERY % fields, owner=owner, name=name)
    if answer.status in (404, 405, 501):
        raise NoGraphql(f"this server has no GraphQL ({answer})")
    try:
        nodes = answer.body["data"]["repository"]
        return [_with(issue, node) for issue in issues if (node := nodes[f"i{issue.number}"])]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Unavailable(f"GraphQL gave no links ({answer})") from None


class NoGraphql(Unavailable):
    """Another run would get no further."""


def _with(issue: Issue, node: dict[str, Any]) -> Issue:
    is_linked = has_fix(node[LINKS], issue.is_open, issue.reason)
    if issue.is_open:
        return replace(issue, has_fix=is_linked)
    event = next(iter(node["timelineItems"]["nodes"]), None) or {}
    by_code = (event.get("closer") or {}).get("__typename") in ("PullRequest", "Commit")
    closer = login(event.get("actor")) or issue.closer
    return replace(issue, has_fix=by_code or is_linked, closer=closer)
