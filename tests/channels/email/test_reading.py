"""Mail as people, programs and forgers send it."""

import re
from base64 import b64encode
from email import policy
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.channels.email import html, quoting, threads
from midwatch.channels.email.head import Head
from midwatch.channels.email.reading import Reader
from tests.channels.email.mails import AGENT, ANN, BOB, TRUSTED, mail, passed, report

READER = Reader("email", AGENT, TRUSTED, frozenset([ANN]))
OURS = threads.our_id(AGENT, "", "key")


def read(data):
    head = Head(data, 1_000)
    verdict = READER.verdict(head)
    return READER.unanswered(head, verdict) if verdict else READER.message(head, data)


@pytest.mark.parametrize(
    "results",
    [
        f"{TRUSTED};\r\n dkim=pass header.i=@example.org header.s=a header.b=x/y+z=;\r\n spf=fail",
        f'{TRUSTED} 1; dkim=fail; DKIM=Pass (2048-bit key; (un)safe) header.d="Example.org"',
        f'{TRUSTED}; spf=pass smtp.mailfrom="a;b"@x; dmarc=pass (p=NONE) header.from=example.org',
    ],
)
def test_a_pass_from_our_server_verifies_the_sender(results):
    found = read(mail(Authentication_Results=results, From='"Lee, Ann" <Ann@Example.org>'))
    assert (found.verdict, found.sender, found.envelope.sender_name) == (None, ANN, "Lee, Ann")


@pytest.mark.parametrize(
    "results",
    [
        None,
        "mx.elsewhere.test; dmarc=pass header.from=example.org",
        f"{TRUSTED}.evil.test; dmarc=pass header.from=example.org",
        f"{TRUSTED}; dmarc=fail\r\nAuthentication-Results: {passed(ANN)}",
        f"{TRUSTED}; spf=pass smtp.mailfrom=example.org",
        f"{TRUSTED}; dmarc=pass",
        f"{TRUSTED}; dmarc=pass header.from=example.org.evil.test",
        f"{TRUSTED}; dkim=pass header.d=evil.test header.i=@example.org",
        f"{TRUSTED}; dkim=pass header.d=evil.test; dkim=fail header.d=example.org",
        f"{TRUSTED}; dkim=pass header.d=evil.test header.s=x header.d=example.org",
        f"{TRUSTED}; spf=pass (x; dmarc=pass header.from=example.org ) smtp.helo=x",
        f'{TRUSTED}; spf=pass smtp.mailfrom="; dmarc=pass header.from=example.org "@evil.test',
        f"{TRUSTED}; spf=pass (x); dmarc=pass header.from=example.org ) smtp.helo=x",
        f"{TRUSTED}; spf=pass =?utf-8?q?=3B_dmarc=3Dpass_header.from=3Dexample.org?=",
    ],
)
def test_anything_less_is_rejected_and_takes_no_part_in_the_conversation(results):
    found = read(mail(Authentication_Results=results))
    assert found.verdict.state == "rejected" and "not verified" in found.verdict.reason
    assert found.sender != ANN and ANN not in found.address.conversation


@pytest.mark.parametrize(
    "line", [None, f"{ANN}, {BOB}", f"{ANN}\r\nFrom: {BOB}", f'"{ANN}" <{BOB}>', "änn@example.org"]
)
def test_a_doubtful_from_line_is_rejected(line):
    assert read(mail(From=line)).verdict.state == "rejected"


@pytest.mark.parametrize(
    "headers",
    [
        {"Auto_Submitted": "Auto-Replied; owner=x"},
        {"Precedence": "bulk"},
        {"List_Id": "<news.example.org>"},
        {"Return_Path": "<>"},
        {"X_Autoreply": "yes"},
        {"sender": "no-reply@example.org"},
        {"sender": AGENT},
    ],
)
def test_case_17_automatic_and_own_mail_is_silent(headers):
    found = read(mail("x" * 999, **headers))
    assert found.verdict.state == "silent" and len(found.text) == 200


def test_auto_submitted_no_is_a_person():
    assert read(mail(Auto_Submitted="no")).verdict is None


def test_only_a_failure_of_our_own_mail_is_a_bounce():
    reason = f"bounce: {OURS} did not reach {ANN}: 552 5.2.2 Mailbox full"
    assert read(report(OURS)).verdict.reason == reason
    assert read(report(OURS, "delayed")).verdict.state == "silent"
    assert read(report("<other@example.org>")).verdict.state == "silent"
    renamed = report("<theirs@relay.test>\nX-Auto-Response-Suppress: OOF, AutoReply")
    assert read(renamed).verdict.reason.startswith("bounce: our mail did not reach")
    qmail = mail(f"Sorry.\n\nMessage-ID: {OURS}", "MAILER-DAEMON@example.org")
    assert read(qmail).verdict.state == "rejected"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "“café” €5"),
        ("gb2312", "gbk", "朱镕基"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("ISO-2022-JP", "iso2022_jp", "こんにちは"),
        ("koi8-r", "koi8-r", "привет"),
        ("us-ascii", "utf-8", "naïve"),
        ("utf-8", "cp1252", "naïve"),
        ("no-such-thing", "utf-8", "naïve"),
        ("base64", "utf-8", "naïve"),
    ],
)
def test_any_charset_is_read(label, codec, text):
    subject = f"=?{label}?B?{b64encode(text.encode(codec)).decode()}?="
    data = mail(text.encode(codec), Content_Type=f"text/plain; charset={label}", Subject=subject)
    assert read(data).text == f"Subject: {text}\n\n{text}"


def test_headers_may_be_raw_or_cut_inside_a_character():
    subject = "Grüße =?utf-8?q?caf=C3?=\r\n =?utf-8?q?=A9?= =?utf-8?b?A?="
    assert read(mail("", Subject=subject)).text.startswith("Subject: Grüße")
    assert read(mail("", Subject=subject[:-14])).text == "Subject: Grüße café"


def test_html_alone_becomes_text_with_its_links_and_quotation():
    html = (
        "<html><head><style>p{}</style></head><![if !x]><p>Fish &amp;\n chips<br>"
        '<a href="https://example.org/m">menu</a></p><ul><li>one<li>two</ul>'
        "<div>On 1 May 2026, Agent wrote:</div><blockquote><p>Hungry?</p></blockquote>"
    )
    found = read(mail(html.encode(), Content_Type="text/html", In_Reply_To=OURS))
    assert found.text == "Fish & chips\nmenu (https://example.org/m)\n\n- one\n- two"
    assert found.envelope.quoted == "Hungry?"


@pytest.mark.parametrize(
    "history",
    [
        "On Mon, 4 May 2026 at 10:00, Agent <\nagent@midwatch.test> wrote:\n\n> Shall I?\n>\n",
        "Am 04.05.26 um 10:00 schrieb Agent:\n> Shall I?",
        "________________________________\nFrom: Agent\nSent: Monday\n\nShall I?",
        "-----Original Message-----\nShall I?",
    ],
)
def test_quoted_history_is_parted_from_an_answer_but_not_from_a_forward(history):
    found = read(mail(f"Yes\n\n{history}", Subject="Re: x", In_Reply_To=OURS))
    assert found.text == "Yes" and "Shall I?" in found.envelope.quoted
    assert "Shall I?" in read(mail(f"See\n\n{history}", Subject="Fwd: x", References=OURS)).text


def test_answers_between_quoted_lines_keep_them():
    text = "> Tea?\nNo\n> Coffee?\nYes"
    assert read(mail(text, In_Reply_To=OURS)).text == text


def test_a_command_is_bare_whatever_its_subject_and_signature():
    assert read(mail("/stop\n\n-- \nAnn", Subject="enough")).text == "/stop"
    assert read(mail("/approve_ab12\n\n-- \nAnn", Subject="yes")).text == "/approve_ab12"
    assert read(mail("/stop\n\nSent from my iPhone", Subject="enough")).text == "/stop"
    assert read(mail("/approve_ab12\n\nor rather not")).text != "/approve_ab12"


def test_an_approver_need_not_be_allowed_to_chat():
    data = mail("/approve ab12\n\n> May I?", BOB, Subject="Re: May I?", In_Reply_To=OURS)
    found = READER.message(Head(data, 0), None)
    assert (found.text, found.address.chat) == ("/approve ab12", f"email:{BOB}")


def test_a_subject_that_was_changed_in_an_answer_is_shown():
    assert read(mail("x", Subject="New plan", In_Reply_To=OURS)).text == "Subject: New plan\n\nx"


def test_flowed_lines_are_joined():
    data = mail(b"one \r\ntwo\r\nthree", Content_Type="text/plain; format=flowed")
    assert read(data).text == "one two\nthree"


def test_files_are_found_in_the_richer_form_and_in_a_mail_that_never_ends():
    body = (
        b"--a\r\n\r\nplain\r\n--a\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
        b"--b\r\nContent-Type: text/html\r\n\r\nrich\r\n"
        b"--b\r\nContent-Type: message/rfc822\r\n\r\nSubject: inner\r\n\r\nGr\xfc\xdfe\r\n"
        b'--b\r\nContent-Type: image/png; name="=?utf-8?q?../=C3=A9.png?="\r\n'
        b"Content-Transfer-Encoding: BASE64 \r\n\r\nYWJjZA"
    )
    found = read(mail(body, Content_Type="multipart/alternative; boundary=a"))
    forwarded, image = found.files
    assert (found.text, image.name, image.data) == ("plain", "é.png", b"abcd")
    assert b"Gr\xfc\xdfe" in forwarded.data


def test_a_multipart_without_its_boundary_is_shown_as_it_came():
    assert read(mail(b"hello", Content_Type="multipart/mixed; boundary=x")).text == "hello"


def test_what_cannot_be_read_is_rejected_with_the_cause():
    nested = mail(b"Content-Type: message/rfc822\r\n\r\n" * 2_000, Content_Type="message/rfc822")
    assert "RecursionError" in read(nested).verdict.reason
    assert "headers are over" in read(mail(X_Long="x" * 100_000)).verdict.reason


def test_a_second_delivery_has_the_same_key_unless_it_could_be_another_mail():
    def key(text="one", **headers):
        return read(mail(text, **{"Message_ID": "<1@x>"} | headers)).key

    assert key(Received="a") == key(Received="b")
    assert len({key(), key("two"), key(List_Id="l"), key(Authentication_Results=None)}) == 4
    assert key(Message_ID=None, Received="a") != key(Message_ID=None, Received="b")


def test_the_threads_that_are_remembered_are_bounded():
    cursors = {}
    for number in range(threads.REMEMBERED + 2):
        moves = threads.remember(cursors, str(number), threads.Parent("", (), number).dump())
        cursors = {name: value for name, value in (cursors | moves).items() if value}
    assert len(cursors) == threads.REMEMBERED and not threads.recall(cursors, "1")


_NAMES = ["From", "Subject", "Received", "References", "Content_Type", "Authentication_Results"]
_SCRAPS = [*'()<>@,;:\\"*=\0é ', "=?", "?=", "?b?", "utf-8", ANN, "1 Jan 99999999999 0:0 +9999"]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(_NAMES), st.lists(st.sampled_from(_SCRAPS))), st.binary())
def test_no_mail_makes_the_reader_raise(headers, body):
    assert read(mail(body, **{name: "".join(each) for name, each in headers.items()})).key


few = settings(max_examples=25)
_WORDS = {
    "utf-8": "👩🏽‍🚀é",
    "utf-16": "漢é",
    "iso-8859-1": "Grüße",
    "koi8-r": "Привет",
    "gb2312": "你好",
    "iso-2022-jp": "日本語",
}


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=30).map("".join)


@few
@given(
    st.sampled_from([*_WORDS]),
    st.sampled_from(["base64", "quoted-printable", "8bit"]),
    made_of("W", " ", "\n", "=", "=20", "--", ".", "From ", "W" * 40),
)
def test_text_is_read_as_it_was_written_in_any_charset_and_encoding(charset, encoding, shape):
    text, written = f"W{shape}W".replace("W", _WORDS[charset]), EmailMessage(policy.SMTP)
    written["Subject"] = subject = " ".join(text.split())[:200].strip()
    data = text.encode(charset)
    encoding = "base64" if charset == "utf-16" else encoding
    if encoding == "base64":
        written.set_content(data, "text", "plain", params={"charset": charset})
    else:
        written.set_content(text, charset=charset, cte=encoding)
    found = read(mail(b"").removesuffix(b"\r\n") + written.as_bytes())
    heading, _, body = found.text.partition("\n\n")
    assert body == text and heading.replace(" ", "") == f"Subject:{subject.replace(' ', '')}"


@few
@given(made_of("\n", "\n> ", "\n-- \n", "\nFrom: a\nSent: b\n", "\nOn 1.10 a wrote:\n", "甲", "乙"))
def test_parting_a_quotation_loses_no_word(text):
    fresh, quoted = quoting.split(text)
    assert sorted(re.findall("甲|乙", fresh + quoted)) == sorted(re.findall("甲|乙", text))
    assert fresh.strip() or not text.strip()


@few
@given(
    made_of(*"甲乙\n", "<p>", "</p>", "<pre>", "<blockquote>", "<a href=http://a>", "</a>", "&amp"),
    st.sampled_from(["", "<a 甲", "<!-- 乙", "</"]),
)
def test_html_loses_no_word_even_if_it_is_cut_short(markup, end):
    assert re.findall("甲|乙", html.text_of(markup + end)) == re.findall("甲|乙", markup + end)


@pytest.mark.parametrize(
    "aside",
    [
        "<!--[if mso]><table><tr><td><![endif]-->",
        "<!--[if !mso]><!--><br><!--<![endif]-->",
        "<![if !vml]><![endif]>",
    ],
)
@pytest.mark.parametrize("end", ["", "<!-- the end -->"])
def test_outlooks_conditions_hide_no_text_and_show_no_markup(aside, end):
    assert html.text_of(f"<p>Dear Ann</p>{aside}<p>Pay 5</p>{end}").split() == [
        *("Dear", "Ann", "Pay", "5")
    ]


def test_html_after_an_unfinished_tag_is_still_read_as_html():
    found = html.text_of('<img alt="logo><style>p {}</style><p>Pay 5</p>')
    assert found == '<img alt="logo>\nPay 5'


def test_html_of_unfinished_tags_does_not_hold_up_the_mailbox():
    """Closing the standard parser on this would take hours."""
    found = read(mail(b"<p>hello" + b"<a " * 100_000, Content_Type="text/html"))
    assert found.text.startswith("hello<a <a")


@few
@given(made_of(*'()";\\ ', "dmarc=pass header.from=example.org"), st.sampled_from(["()", '""']))
def test_nothing_that_our_server_only_repeats_verifies_a_sender(told, marks):
    escaped = re.sub(r'([()"\\])', r"\\\1", told)
    results = f"{TRUSTED}; spf=none x={marks[0]}{escaped}{marks[1]}"
    assert read(mail(Authentication_Results=results)).verdict.state == "rejected"
