import json

import pytest

from midwatch import Reply
from midwatch.channels import base
from midwatch.channels.matrix import addresses, content
from midwatch.channels.matrix.api import Homeserver, _failure
from midwatch.channels.web import Response
from midwatch.core.errors import ConfigError, Hopeless, InvalidInput


def html(markdown):
    (part,) = content.split(Reply(markdown))
    return part.layout


def test_markdown_becomes_html_and_raw_html_stays_text():
    assert html("**a** <b>c</b>") == "<p><strong>a</strong> &lt;b&gt;c&lt;/b&gt;</p>"
    assert '<code class="language-py">' in html("```py\n1 < 2\n```")
    assert "<td>1</td>" in html("| a |\n|---|\n| 1 |")
    assert "<img" not in html("![cat](https://example.org/cat.png)")
    assert html("[x](javascript:alert(1))") is None


def test_text_that_html_would_not_improve_or_would_lose_goes_plain():
    assert html("one\ntwo\n\n1 < 2") is None
    assert html(">" * 60 + " deep") is None
    assert "https://example.org" in html("**see** [1]\n\n[1]: https://example.org")


@pytest.mark.parametrize("unit", ["漢", "👩🏽‍🚀", '"', "\x01a", "*a* ", "**漢字漢字漢字** & "])
def test_every_part_fits_an_event(unit):
    parts = content.split(Reply("`x` " + unit * (24_000 // len(unit))))
    for part in parts:
        fields = content.text(part.text, part.layout, "&" * 180)
        assert len(json.dumps(fields, ensure_ascii=False).encode()) < 61_000
    assert len(parts) > 1


def test_the_mark_comes_first_in_both_forms():
    fields = content.text("**a**", html("**a**"), "<again>")
    assert fields["body"].startswith("<again>\n")
    assert fields["formatted_body"].startswith("<p>&lt;again&gt;</p>")


@pytest.mark.parametrize("room", ["!a:x.org", "!a:[::1]:8448", "!v12-room_id"])
@pytest.mark.parametrize("thread", ["", "$a/b+c", "$old:x.org"])
def test_a_name_holds_its_room_and_thread(room, thread):
    address = base.address("m", room, thread)
    assert (address.chat, addresses.parse(address.conversation)) == (f"m:{room}", (room, thread))


@pytest.mark.parametrize("name", ["m:#alias:x.org", "m:@ada:x.org", "m:", "m:!a:x.org:$", "m:!a b"])
def test_a_wrong_name_is_explained(name):
    with pytest.raises(InvalidInput, match="ROOM_ID"):
        addresses.parse(name)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (401, "M_UNKNOWN_TOKEN", "refused"),
        (403, "M_FORBIDDEN", "unreachable"),
        (403, "M_CONSENT_NOT_GIVEN", "refused"),
        (404, None, "refused"),
        (413, None, "rejected"),
        (413, "M_TOO_LARGE", "rejected"),
        (429, "M_LIMIT_EXCEEDED", "limited"),
        (500, "M_UNKNOWN", "unknown"),
    ],
)
def test_what_an_error_means_for_a_send(status, code, kind):
    assert _failure(Response(status, {}, json.dumps({"errcode": code}).encode())).kind == kind


@pytest.mark.parametrize("uri", ["", "https://x.org/a", "mxc://../a", "mxc://x.org/../a"])
async def test_only_an_mxc_address_is_fetched(uri):
    with pytest.raises(Hopeless):
        await Homeserver("http://127.0.0.1:1", "unused").download(uri)


async def test_allow_takes_whole_user_ids(rig):
    keys = 'api_url = "http://127.0.0.1:1"\ntoken = "syt_abcdef"\nallow = ["ada"]'
    with pytest.raises(ConfigError, match=r"allow holds 'ada'.*@ada:example\.org"):
        await rig.start(f"[channels.matrix]\n{keys}")
