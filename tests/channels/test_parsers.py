"""Whatever is written or received gives a right value or our own error."""

import asyncio
import json
import re
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf.message import DecodeError
from hypothesis import example, given, settings
from hypothesis import strategies as st

from midwatch import ConfigError, InvalidInput, Reply
from midwatch.channels import Clock, Inbound, split_markdown
from midwatch.channels.discord import markdown as discord_markdown
from midwatch.channels.discord import messages as discord
from midwatch.channels.feishu import content, frames
from midwatch.channels.feishu import messages as feishu
from midwatch.channels.kinds import KINDS
from midwatch.channels.markdown import render
from midwatch.channels.matrix import events as matrix
from midwatch.channels.slack import messages as slack
from midwatch.channels.slack import rich_text
from midwatch.channels.slack.api import Me
from midwatch.core.config import Table
from midwatch.core.rules import REPEAT_MARK_CHARS
from tests.channels.test_webhook import SECRET, signed

few = settings(max_examples=25)
KEYS = {
    "telegram": {"token": "1:a"},
    "slack": {"token": "xoxb-1", "app_token": "xapp-1"},
    "discord": {"token": "a"},
    "feishu": {"app_id": "cli_1", "app_secret": "a"},
    "matrix": {"api_url": "http://127.0.0.1", "token": "a"},
    "webhook": {"secret": SECRET, "reply_url": "http://127.0.0.1"},
    "email": {
        "address": "agent@example.org",
        "password": "abcd efgh ijkl mnop",
        "imap_url": "imap://127.0.0.1",
        "smtp_url": "smtp://127.0.0.1",
        "auth_server": "mx",
    },
}
CONVERSATIONS = {
    "telegram": "-100123:7",
    "slack": "C01AB:1700000000.000100",
    "discord": "123:456",
    "feishu": "oc_1:om_2",
    "matrix": "!a:example.org:$b",
    "webhook": "demo:1",
    "email": "ann@example.org:0123456789ab",
}


def channel(kind, **keys):
    return Table(KEYS[kind] | keys, Path("gateway.toml")).parse(KINDS[kind]).build("ch", Clock())


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=40).map("".join)


CHANNELS = {kind: channel(kind) for kind in KEYS}
MARKDOWN = made_of(
    *("\n```\n", "\n```py\n", "\n~~~~\n", "```", "`", "**", "_", "~~", "[", "](http://a.b)", "!"),
    *(
        "\n> ",
        "\n#### ",
        "\n|",
        "\n|-|\n",
        "\n",
        "\r\n",
        "\n\n",
        " ",
        "&",
        "<",
        "👩🏽‍🚀",
        "http://c",
    ),
    *("甲", "乙", "丙" * 150, "丁 " * 90),
)
VALUES = st.sampled_from(
    [
        *(None, True, -1, 1e999, 2**70, "", "1", "\ud800", "<@U1|>", [], [None], [[1]], {}),
        *([{}], [{"id": []}], {"id": {}}, [{"text": 1}], [{"text": ["a"]}], [[{"tag": "img"}]]),
    ]
)


def words(text):
    """These stand for what the reader must not lose: no markup is made of them."""
    return re.sub("[^甲乙丙丁]", "", text)


def changed(**fields):
    return st.dictionaries(st.sampled_from([*fields]), VALUES, max_size=2).map(fields.__or__)


@pytest.mark.parametrize(
    ("kind", "typed", "sender"),
    [
        ("telegram", 12345, "12345"),
        ("telegram", " 12345 ", "12345"),
        ("discord", 80351110224678912, "80351110224678912"),
        ("email", "Ann.Lee@Example.ORG", "ann.lee@example.org"),
        ("webhook", "Ann@Example.org", "Ann@Example.org"),
    ],
)
def test_a_sender_is_allowed_as_people_type_it(kind, typed, sender):
    assert sender in channel(kind, allow=[typed]).allow


@pytest.mark.parametrize("kind", sorted(KEYS.keys() - {"webhook"}))
def test_a_name_in_place_of_an_id_is_refused(kind):
    with pytest.raises(ConfigError, match="allow holds '@ann', but takes"):
        channel(kind, allow=["*", "@ann"])


@few
@given(st.integers(0, 30), st.integers(0, 3), st.sampled_from([*":$@-. \n\0٣0A", "", "9" * 5_000]))
def test_a_mistyped_address_is_refused_or_names_just_what_was_typed(at, cut, put):
    for kind, right in CONVERSATIONS.items():
        assert CHANNELS[kind].address(f"ch:{right}").conversation == f"ch:{right}"
        typed = f"ch:{right[:at]}{put}{right[at + cut :]}"
        with suppress(InvalidInput):
            address = CHANNELS[kind].address(typed)
            assert address.conversation == (typed.lower() if kind == "email" else typed)
            assert address.conversation.startswith(address.chat) and typed.isprintable()


@few
@given(MARKDOWN, st.sampled_from([300, 600]))
@example("```" + "丙" * 300, 300)
def test_parts_fit_and_keep_every_word_among_any_markup(text, limit):
    parts = [part.text for part in split_markdown(Reply(text), limit, rich_text.size)]
    assert all(0 < rich_text.size(part) < limit - REPEAT_MARK_CHARS for part in parts)
    assert words("".join(parts)) == words(text)


@few
@given(MARKDOWN)
def test_no_conversion_of_markup_loses_a_word(source):
    text, spans = render(source)
    assert words(text) == words(source) == words(discord_markdown.render(source))
    assert all(0 <= span.start < span.end <= len(text) for span in spans)
    if styled := rich_text.styled(source):
        runs = [run["text"] for box in styled["blocks"][0]["elements"] for run in box["elements"]]
        assert all(runs) and words("".join(runs)) == words(source)


def hook(headers, body):
    kept = []

    async def keep(batch):
        kept.extend(batch)
        return [SimpleNamespace(id="m", state="queued", same_content=True)]

    answer = asyncio.run(CHANNELS["webhook"].hook(headers, body, SimpleNamespace(keep=keep)))
    return answer, kept


@few
@given(
    st.sampled_from(["webhook-id", "webhook-timestamp", "webhook-signature"]),
    made_of("v1,", " ", "9" * 300, "1", "-", "٣", "=", "\udcff"),
)
def test_a_webhook_with_a_changed_header_is_refused(name, value):
    body = '{"conversation": "demo", "text": "hi"}'
    assert hook(signed("e1", body, Clock()) | {name: value}, body.encode()) == (401, [])


_EVENT = {"conversation": 7, "text": "hi", "sender": 12345, "bot": False, "attachments": []}


@few
@given(changed(**_EVENT))
@example(_EVENT)
def test_a_signed_webhook_is_stored_as_it_was_sent_or_refused(fields):
    body = json.dumps(fields)
    try:
        _, (kept,) = hook(signed("e1", body, Clock()), body.encode())
    except InvalidInput:
        assert fields != _EVENT
    else:
        assert (kept.text, kept.sender) == (fields["text"], str(fields["sender"]))


@few
@given(st.lists(st.binary(max_size=4), min_size=2, max_size=5), st.randoms(), st.binary())
def test_frames_are_joined_in_order_whatever_comes_between(pieces, chance, noise):
    joiner, numbers, found = frames.Joiner(), [*range(len(pieces))], []
    chance.shuffle(numbers)
    for number in numbers:
        with suppress(DecodeError, ValueError):
            joiner.whole(frames.Frame.FromString(noise))
        said = {"message_id": "m", "sum": len(pieces), "seq": number}
        headers = [{"key": key, "value": str(value)} for key, value in said.items()]
        found.append(joiner.whole(frames.Frame(headers=headers, payload=pieces[number])))
    assert found == [None] * (len(pieces) - 1) + [b"".join(pieces)]


def is_text(inbound: Inbound):
    """The inbox makes any text storable, and nothing else."""
    labels = (each for file in inbound.files for each in (file.name, file.media_type, file.handle))
    texts = (inbound.text, inbound.sender, inbound.envelope.quoted, inbound.envelope.sender_name)
    return all(isinstance(each, str) for each in (*texts, *labels))


@few
@given(
    changed(text="hi", user="U2", ts="1.000001", thread_ts=None, user_profile={}, files=[])
    | changed(ts="1.000001", attachments=[], files=[])
    | changed(id="F1", name="a", mimetype="").map(lambda file: {"ts": "1.000001", "files": [file]})
)
def test_any_slack_message_becomes_one_to_store(message):
    assert is_text(slack.Reader("ch", Me("U1", "B1"), False).read("C1", message, []))


_BY = {"id": "1", "channel_id": "2", "author": {"id": "3"}, "content": "hi"}


@few
@given(
    changed(**_BY, mentions=[], embeds=[], poll=None, referenced_message=None, sticker_items=[])
    | changed(id="4", filename="a.b", title="", url="u", content_type="").map(
        lambda file: _BY | {"attachments": [file]}
    )
)
def test_any_discord_message_becomes_one_to_store(message):
    (inbound,) = discord.Reader("ch", "9", answers_all=True).read([message], discord.Place("2"))
    assert is_text(inbound)


@few
@given(
    st.sampled_from(["text", "post", "file", "interactive", "sticker"]),
    changed(text="hi", title="", content=[[{"text": "a"}]], file_key="k", file_name="a"),
)
def test_any_feishu_content_is_read_or_known_as_malformed(kind, fields):
    item = {"message_id": "om_1", "chat_id": "oc_1", "create_time": "1", "msg_type": kind}
    said = feishu.from_history(item | {"body": {"content": json.dumps(fields)}})
    with suppress(*feishu.ODD):
        text, files = content.read(said, frozenset())
        assert isinstance(text, str) and len(files) >= (kind == "file")


@few
@given(
    changed(
        **dict.fromkeys(("body", "filename", "url", "formatted_body"), "a"),
        **{"msgtype": "m.file", "info": {}, "m.mentions": {}, "m.relates_to": {}},
    )
)
def test_any_matrix_content_is_read(fields):
    event = {"type": matrix.MESSAGE, "content": fields}
    names = (file.name for file in matrix.files(event))
    texts = (matrix.text(event), matrix.replied_to(event), *matrix.mentions(event), *names)
    assert all(isinstance(each, str) for each in texts)
