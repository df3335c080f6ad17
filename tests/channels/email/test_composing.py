"""Our own mail, and the settings."""

from email import message_from_bytes, policy
from pathlib import Path

import pytest

from midwatch.channels.email import addresses, composing
from midwatch.channels.email.channel import EmailSettings
from midwatch.channels.email.threads import Parent
from midwatch.core.config import Table
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.types import Attachment, Reply
from midwatch.core.work import Part
from tests.channels.email.mails import AGENT, ANN, TRUSTED


def composed(part, parent=None, mark=None):
    data = composing.compose(part, mark, parent, AGENT, ANN, "<1@x>", 0)
    assert data.isascii() and max(map(len, data.split(b"\r\n"))) <= 998
    assert b"\n" not in data.replace(b"\r\n", b"")
    return data, message_from_bytes(data, policy=policy.default)


def test_markdown_is_rendered_without_html_or_images():
    text = "**bold** <script>x</script> ![a](https://example.org/?secret)\n\n|a|\n|-|\n|1|"
    _, mail = composed(*composing.split(Reply(text)), mark="[again]")
    html = mail.get_body(["html"]).get_content()
    assert html.startswith("<p>[again]") and "<strong>" in html and "<table>" in html
    assert "<script" not in html and "<img" not in html
    assert mail.get_body(["plain"]).get_content().splitlines() == ["[again]", "", *text.split("\n")]


@pytest.mark.parametrize(
    "text",
    [
        "x\r\nBcc: v@example.org",
        "x\u2028Bcc: v@example.org\x85\x0b",
        "=?utf-8?q?x=0D=0ABcc:_v@example.org?=",
        "漢字" * 120,
        "x" * 250,
    ],
)
@pytest.mark.parametrize("is_reply", [True, False])
def test_nothing_that_is_written_becomes_a_header(text, is_reply):
    file = Attachment(text, b"1", text)
    _, mail = composed(Part(text, attachment=file), Parent(text, (), 0) if is_reply else None)
    assert not any("Bcc" in part for part in mail.walk()) and not mail.defects
    assert [each.get_content() for each in mail.iter_attachments()] == [b"1"]


def test_a_long_message_id_is_quoted_as_it_is():
    long = f"<{'A' * 120}@outlook.example>"
    data, mail = composed(Part("x"), Parent("RE: Grüße", ("<0@x>", long), 0))
    assert data.count(long.encode()) == 2 and mail["Subject"] == "RE: Grüße"


def test_the_text_and_the_first_file_are_one_mail():
    one, two = Attachment("1", b""), Attachment("2", b"")
    parts = composing.split(Reply("here", [one, two]))
    assert parts == (Part("here", "markdown", one), Part(attachment=two))
    assert composing.split(Reply(" \u200b\n")) == ()


@pytest.mark.parametrize("name", ["ann", f"{ANN}:x", f"{ANN},b@x", f"{ANN}\nBcc: b@x", f"<{ANN}>"])
def test_a_conversation_names_one_address(name):
    with pytest.raises(InvalidInput, match="email:ann@"):
        addresses.parse(f"email:{name}")


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("imap_url", "imap://mail.example.org", "unencrypted"),
        ("smtp_url", "smtp://mail.example.org:587", r"smtp\+starttls://"),
        ("smtp_url", "imaps://mail.example.org", "smtps://"),
        ("imap_url", "mail.example.org", "imaps://"),
        ("imap_url", "imaps://me:secret@mail.example.org", "at most a port"),
        ("address", f"Agent <{AGENT}>", "bare address"),
        ("auth_server", "mx; dkim=pass", "Authentication-Results"),
        ("allow", ["*@example.org"], "whole addresses"),
        ("password", "Grüße-aus-Köln", "app password"),
        ("allow", [AGENT], "own address"),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(key, value, said):
    keys = {
        "address": AGENT,
        "password": "correct-horse-battery",
        "imap_url": "imaps://mail.example.org",
        "smtp_url": "smtps://mail.example.org",
        "auth_server": TRUSTED,
    }
    with pytest.raises(ConfigError, match=f"{key}.*{said}"):
        Table(keys | {key: value}, Path("gateway.toml")).parse(EmailSettings)


def test_a_call_that_awaits_approval_gets_no_html():
    part = Part("[ls](https://x.org/;rm)")
    assert b"text/html" not in composing.compose(part, None, None, "a@x.org", "b@x.org", "<i@x>", 0)
