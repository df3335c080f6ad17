"""The command, and its four formats."""

import asyncio
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from unittest.mock import patch

import pytest
from markdown_it import MarkdownIt

from midwatch.cli import application
from midwatch.core.errors import MidwatchError
from midwatch.radar import rules
from midwatch.radar.render import markdown, page
from midwatch.radar.sources import identify
from tests.radar.rows import as_gh, issue, pull

TITLE = "<script>x()</script> | \\| `` [a](javascript:x) ![](//x.example) @name \x1b[2J\n# \u202e!"
ROWS = [
    issue(1, 0, None, "P0", title=TITLE, comments=3),
    issue(2, 1, None, "P1", html_url="javascript:x()//github.example/a/b/issues/2"),
    issue(3, 1, 2),
]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}

    def handle_data(self, data):
        self.texts.append((self.tags[-1:], data))


@pytest.fixture
def radar(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def radar(*words):
        code = application(["radar"])(["radar", *map(str, words)], exit_on_error=False)
        return code, *capsys.readouterr()

    return radar


def test_json_has_the_contract_s_figures_and_totals_over_projects(radar, save):
    window = ("--since", "2026-11-02", "--until", "2026-11-04", "--json")
    code, out, _ = radar(save(ROWS), *window)
    found = json.loads(out)
    assert (code, found["opened"], found["closed"], found["ratio"]) == (0, 2, 1, 2.0)
    assert found["taken_at"] == "2026-11-03T00:00:00Z"
    found = json.loads(radar(save(ROWS), save([issue(1, 2)], "b.json"), *window)[1])
    assert [found["ratio"], *(each["ratio"] for each in found["projects"])] == [3, 2, None]


@pytest.mark.parametrize("home", [RuntimeError("no home"), Path("issues.json")])
def test_no_cache_is_needed(radar, save, home):
    with patch("platformdirs.user_cache_path", side_effect=[home]):
        code, out, _ = radar(save(ROWS), "--json")
    assert (code, json.loads(out)["opened"]) == (0, 3) and "nothing is kept" in out


def test_every_format_gives_the_date_the_gaps_and_inert_titles(radar, save):
    save(ROWS, "a.json"), save([issue(9, repo="acme/other")], "b.json")
    code, out, _ = radar("a.json", "b.json", "--markdown", "r.md", "--html", "r.html")
    html, text = Path("r.html").read_text(), Path("r.md").read_text()
    assert code == 0 and re.search(r"Opened per closed +3\.00 +none closed", out)
    for each in (out, html, text):
        assert "Data taken 2026-11-03 00:00 UTC" in each and "are heuristics" in each
        assert "PARTIAL: The dump holds no closed issue" in each
        assert "acme/agent: 3 opened and 1 closed, so the backlog grew by 2." in each
        assert "acme/other: 1 opened and 0 closed. The data is PARTIAL" in each
        assert "\x1b" not in each and "\u202e" not in each
    assert "Most discussed" in text and "Most discussed" not in out
    alone = radar("a.json")[1]
    assert "<script>" in alone and "\x1b" not in alone and "\u202e" not in alone
    for shown, holder in ((html, "bdi"), (MarkdownIt().enable("table").render(text), "code")):
        parsed = Parsed(shown)
        assert not {"script", "img", "link"} & set(parsed.tags)
        assert parsed.links == {ROWS[0]["html_url"]}
        titles = [(tags, said) for tags, said in parsed.texts if "@name" in said]
        assert titles and all(tags == [holder] and said[:8] == "<script>" for tags, said in titles)


def test_a_count_that_may_be_too_low_says_so(radar, save):
    rows = [issue(1, 0, 1), issue(2, 0, 1), pull(3, 0, 1, merged=True, body="Fixes #1")]
    out = radar(save(rows))[1]
    assert re.search(r"by a PR or commit +at least 1\n.*as stale +0\n.*by a bot +unknown", out)


async def test_the_chart_s_bars_are_in_proportion(report, save):
    html = page.render(await report(save(ROWS)))
    bars = re.findall(r'height="([\d.]+)"><title>2026-11-(.*?)<', html)
    assert bars == [("65.0", "01: 1 opened"), ("130.0", "02: 2 opened"), ("65.0", "03: 1 closed")]


@pytest.mark.parametrize("fields", [None, (), ("state",), ("closedAt", "title"), ("labels",)])
async def test_a_bare_dump_is_shown_as_unknown(report, save, fields):
    rows = [] if fields is None else [as_gh(row, "number", "createdAt", *fields) for row in ROWS]
    found = await report(save(rows), save(ROWS, "b.json"))
    for render in (page.render, markdown.render):
        assert "Could not tell from this data" in render(found)


async def test_an_interrupted_fetch_exits_3_with_progress_on_stderr(github, radar):
    github.add(*ROWS)
    github.page_rows, github.remaining = 1, 1
    code, out, err = await asyncio.to_thread(radar, "Acme/Agent", "--json")
    assert (code, json.loads(out)["partial"]) == (3, True) and "1 issues and pull" in err
    github.remaining = 99
    github.close(1)
    code, out, _ = await asyncio.to_thread(radar, "acme/agent", "--verify")
    assert code == 0 and "2 cited issue(s) were read again" in out and "PARTIAL" not in out


def test_the_printed_rules_can_be_passed_back(radar, save):
    own = save(radar("--print-rules")[1].replace('"P0",', '"P0", "P1",'), "own.toml")
    assert list(rules.load(own).priorities) == ["P0", "P1"]
    found = json.loads(radar(save(ROWS), "--rules", own, "--json")[1])
    assert found["projects"][0]["urgent"]["P0"]["count"] == 2


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "name 1 to 8 sources"),
        ("dumps/issues.json", "does not exist"),
        ("acme/..", "does not exist"),
        (".", "is a folder"),
        ("acme/agent", "GITHUB_API_URL must be an address"),
        ("issues.json --top 0", "--top must"),
        ("issues.json --wait soon", "--wait must"),
        ("issues.json --html issues.json", "would be overwritten"),
        ("issues.json --markdown none/r.md", "a folder that exists"),
        ("issues.json acme/agent --baseline issues.json", "name one source"),
    ],
)
def test_a_mistake_exits_2(radar, save, words, said):
    save(ROWS)
    with pytest.raises(MidwatchError, match=said) as raised:
        radar(*words.split())
    assert raised.value.exit_code == 2


def test_a_repository_may_be_given_by_its_address():
    for ending in ("", "/", ".git", "/issues?q=is%3Aopen"):
        assert identify(f"https://github.com/Acme/agent.js{ending}") == "acme/agent.js"
