import pytest

from midwatch.core.errors import ConfigError
from midwatch.radar import rules
from midwatch.radar.words import finder, spaced
from tests.radar.rows import issue


@pytest.mark.parametrize(
    ("phrase", "found", "not_found"),
    [
        ("P1", ["p1", "priority/P1", "🔥P1", "Ｐ１", "优先级P1"], ["P10", "mp1"]),
        ("won't fix", ["Won’t-Fix"], ["wont fixing"]),
        ("migrat*", ["db_migration", "Migrate"], ["emigrate"]),
        ("消息丢失", ["重启后消息丢失了", "Telegram消息丢失"], ["消息。丢失"]),
        ("유실", ["메시지가 유실됩니다"], ["유리"]),
        ("сбой", ["СБОЙ шлюза"], ["сбойный"]),
        ("🔥", ["🔥 hot"], ["hot"]),
    ],
)
def test_a_phrase_matches_whole_words(phrase, found, not_found):
    assert [text for text in found + not_found if finder([phrase]).search(spaced(text))] == found


async def test_a_table_replaces_the_packaged_one_and_the_rest_stay(report, save):
    own = save('[classes."安全"]\ntitles = ["leak*"]\n'.encode("utf-16"), "own.toml")
    found = await report(save([issue(1, 0, None, "P0", title="Leaks")]), rules=own)
    (project,) = found.projects
    assert {name: each.opened for name, each in project.classes.items()} == {"安全": 1}
    assert project.urgent["P0"].count == 1
    assert "heuristics" in found.heuristics and "own.toml" in found.heuristics


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[stail]", "Did you mean 'stale'"),
        ('[classes.x]\ntitle = ["a"]', "classes.x.title: unknown key"),
        ('[stale]\nlabels = "old"', "stale.labels: must be a list"),
        ('[stale]\nlabels = ["--"]', "holds no word"),
        ('[stale]\nlabels = ["*old"]', r"has a \* before its end"),
        (f"[stale]\nlabels = {['a'] * 501}", "more than 500"),
        ("\n".join(f"[classes.c{n}]" for n in range(51)), "at most 50"),
        ("[stale", "own.toml"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(save, text, said):
    with pytest.raises(ConfigError, match=said):
        rules.load(save(text, "own.toml"))


def test_a_missing_file_says_how_to_get_one(tmp_path):
    with pytest.raises(ConfigError, match="--print-rules"):
        rules.load(tmp_path / "own.toml")
