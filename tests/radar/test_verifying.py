from tests.radar.conftest import numbers
from tests.radar.github import TOKEN
from tests.radar.rows import as_gh, issue


def details(corrections):
    return {each.number: each.detail for each in corrections}


async def test_cited_issues_are_corrected_and_so_are_those_that_move_up(github, project):
    rows = [issue(n, n, None, "P0") for n in range(1, 9)]
    github.add(*rows, issue(90, 4))
    github.close(1)
    github.edit(2, labels=[{"name": "P3"}])
    github.deleted.add(3)
    github.transferred[4] = 90
    github.edit(5, title="A better title")
    found = await project(rows, verify=True, top=2)
    assert (numbers(found.urgent["P0"].issues), found.urgent["P0"].count) == ([5, 6], 4)
    assert found.urgent["P0"].issues[0].title == "A better title"
    assert details(found.verification.corrected) == {
        1: "was closed",
        2: "has other labels",
        3: "was deleted or transferred",
        4: "was deleted or transferred",
        5: "has another title",
    }
    assert (found.verification.read, found.verification.unread) == (6, [])
    assert "GITHUB_TOKEN" in found.verification.links_unread


async def test_a_fix_that_has_been_linked_since_is_found(github, project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.add(row := issue(1, 0, None, "P0"))
    github.links[1] = ["OPEN"]
    found = await project([as_gh(row) | {"closedByPullRequestsReferences": []}], verify=True)
    assert found.urgent["P0"].without_fix == 0 and found.verification.links_unread is None
    assert details(found.verification.corrected) == {1: "has a fix PR now"}


async def test_what_could_not_be_read_is_not_called_verified(github, report, save):
    rows = [issue(n, n, None, "P0") for n in range(1, 6)]
    github.add(issue(3, 99))
    github.remaining = 2
    rows[0] = as_gh(rows[0], "number", "createdAt", "state", "labels")
    found = await report(save(rows), verify=True)
    done = found.projects[0].verification
    assert found.interrupted and done.read == 0 and len(github.requests) == 3
    reasons = ("add url", "HTTP 404", "another issue", "rate limit", "rate limit")
    assert all(said in each.detail for said, each in zip(reasons, done.unread, strict=True))
