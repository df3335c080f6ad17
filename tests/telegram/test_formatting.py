import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from midwatch import Reply
from midwatch.channels.markdown import render
from midwatch.channels.telegram import parts
from midwatch.channels.telegram.updates import Bot, read_update
from midwatch.core.rules import REPEAT_MARK_CHARS
from tests.support.telegram import units


def shown(part, mark=None):
    text, entities = parts.styled(part, mark)
    data = text.encode("utf-16-le")
    return [
        (e["type"], data[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le"))
        for e in entities
    ]


@pytest.mark.parametrize(
    ("source", "text", "styles"),
    [
        ("😀 **bold** *it*", "😀 bold it", [("bold", "bold"), ("italic", "it")]),
        ("`a*b*` ~~old~~", "a*b* old", [("code", "a*b*"), ("strikethrough", "old")]),
        ("这是**重点**内容", "这是重点内容", [("bold", "重点")]),
        ("# Title\n- one\n  - two", "Title\n- one\n  - two", [("bold", "Title")]),
        ("> said\n> twice", "said\ntwice", [("blockquote", "said\ntwice")]),
        ("```py\n  x = `1`\n```\nafter", "  x = `1`\nafter", [("pre", "  x = `1`")]),
        ("```\nnever closed", "never closed", [("pre", "never closed")]),
        ("|a|b|\n|-|-|\n|1|2|", "|a|b|\n|-|-|\n|1|2|", [("pre", "|a|b|\n|-|-|\n|1|2|")]),
        ("[docs](https://example.org/a_b)", "docs", [("text_link", "docs")]),
        ("[you](tg://user?id=1)", "you (tg://user?id=1)", []),
    ],
)
def test_markdown_becomes_entities(source, text, styles):
    (part,) = parts.split(Reply(source))
    assert (part.text, shown(part), shown(part, "😀 mark")) == (text, styles, styles)


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and 2 * 3 * 4 and a**b**c",
        "snake_case_name, __init__ and _private",
        "rm src/*/*.py *.log *.tmp",
        "<b>not html</b> &amp; C:\\_dir\\*",
        "**unclosed [bracket( and `tick",
        "https://example.org/_a_/~~b",
        "1. one\n\n\n7. seven!",
        "``` ```",
    ],
)
def test_text_that_only_looks_like_markup_arrives_unchanged(text):
    assert [part.text for part in parts.split(Reply(text))] == [text]


def test_a_cut_never_tears_an_emoji_sequence():
    family = "👨‍👩‍👧‍👦"
    assert all(not p.text.replace(family, "") for p in parts.split(Reply(family * 1_000)))


def test_no_link_is_lost_to_the_limit_on_entities_or_to_the_plain_fallback():
    urls = [f"https://example.org/{number}" for number in range(300)]
    pieces = parts.split(Reply("\n".join(f"[x]({url}) **b** *i*" for url in urls)))
    assert all(len(json.loads(part.layout)) <= 100 for part in pieces)
    plain = "\n".join(parts.plain(*parts.styled(part, None)) for part in pieces)
    assert [word for word in plain.split() if word.startswith("http")] == urls


PIECES = [
    "**",
    "*",
    "`",
    "```\n",
    "\n",
    "> ",
    "# ",
    " ",
    "_",
    "😀",
    "字",
    "[a](https://e.org/x)",
    "é",
]


@given(
    st.lists(
        st.tuples(st.sampled_from([*PIECES, "word "]), st.sampled_from([1, 1, 2, 700])), max_size=25
    )
)
def test_every_part_fits_and_together_they_hold_the_whole_text(runs):
    source = "start " + "".join(piece * times for piece, times in runs)
    pieces = parts.split(Reply(source))
    for part in pieces:
        text, entities = parts.styled(part, "m" * REPEAT_MARK_CHARS)
        assert units(parts.plain(text, entities)) <= 4_096 and part.text.strip()
        assert len(entities) <= 100 and all(styled for _, styled in shown(part))
    assert "".join("".join(part.text for part in pieces).split()) == "".join(
        render(source)[0].split()
    )


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "text", "file_id", "type", "url", "from"]), inner)
    ),
    max_leaves=5,
)
FIELDS = ["chat", "from", "text", "caption", "date", "photo", "document", "entities", "sticker"]
FIELDS += ["reply_to_message", "quote", "message_thread_id", "media_group_id", "location"]


@given(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3))
def test_any_update_becomes_something_that_can_be_stored(fields):
    message = {"message_id": 1, "chat": {"id": 1}, "from": {"id": 1}, "text": "hi"} | fields
    inbound = read_update({"update_id": 1, "message": message}, Bot("telegram", 9, "bot", True))
    texts = (inbound.text, inbound.key, inbound.envelope.quoted, inbound.envelope.sender_name)
    assert b"\0" not in "".join(texts).encode()


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("~~~ not with alcohol ~~~\nbye", "not with alcohol"),
        ("```bash make clean\nmake\n```", "make clean"),
        ('```{"a":1}\n```', '{"a":1}'),
        ("```yes\n```", "yes"),
    ],
)
def test_text_on_the_line_of_a_fence_is_kept(source, kept):
    assert kept in parts.split(Reply(source))[0].text
