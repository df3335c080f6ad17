"""A whole gateway, against Dovecot and an SMTP server."""

import tomllib
from email.utils import format_datetime

import pytest

from midwatch.channels.email import reading, receiver
from midwatch.channels.email.read_back import EmailReadBackSettings
from midwatch.conformance.bench import NAME
from midwatch.core.clock import instant
from midwatch.core.config import Table
from midwatch.core.errors import Unavailable
from midwatch.core.types import Attachment, Reply
from tests.channels.email.mails import AGENT, ANN, BOB, mail, report

pytestmark = pytest.mark.slow


async def restart(bench, **keys):
    await bench.crash()
    head = bench.file.read_text().partition(f"[channels.{NAME}]")
    bench.platform.keys = keys
    bench.file.write_text(f"{head[0]}{head[1]}\n{bench.platform.table()}\n")
    await bench.start()


async def test_case_6_a_mail_stays_unread_until_it_is_stored(bench, platform):
    sprung = bench.trap("before")
    await platform.say("one")
    await sprung.wait()
    assert platform.unread() == [1]
    await restart(bench)
    await bench.ends_with("one")
    assert 1 not in platform.unread()


async def test_a_mail_that_somebody_else_has_read_is_still_answered(bench, platform):
    await bench.crash()
    await platform.say("one")
    platform.imap.select_folder(platform.mailbox)
    platform.imap.add_flags([1], [rb"\Seen"])
    await bench.start()
    await bench.ends_with("one")


async def test_case_17_our_own_reply_and_an_auto_reply_to_it_get_no_answer(bench, platform):
    await platform.say("one")
    await bench.settled(1)
    (reply,) = platform.smtp.mails
    assert reply["Auto-Submitted"] == "auto-replied"
    await platform.deliver(platform.smtp.envelopes[0].content)
    await platform.deliver(mail("away", Auto_Submitted="auto-replied"))
    await platform.say("two")
    assert [each.state for each in await bench.settled(3)] == ["answered", "silent", "answered"]
    assert await bench.texts() == ["re: one", "re: two"]


async def test_a_bounce_is_recorded_and_is_a_fault_even_after_a_restart(bench, platform):
    await platform.say("one")
    receipt = (await bench.settled(1))[0].replies[0].receipt
    await platform.deliver(report(receipt))
    _, bounce = await bench.settled(2)
    assert bounce.state == "rejected" and receipt in bounce.reason
    await restart(bench)
    await bench.until(bench.problems)
    (problem,) = await bench.problems()
    assert problem.startswith("mail-bounced") and "Mailbox full" in problem
    assert len(platform.smtp.mails) == 1


async def test_a_reply_goes_to_the_verified_address_alone(bench, platform):
    await platform.deliver(mail("forged", Authentication_Results=None))
    await platform.deliver(mail("real", Reply_To=BOB, Cc=BOB, Return_Path=f"<{BOB}>"))
    forged, real = await bench.settled(2)
    assert (forged.state, real.state) == ("rejected", "answered")
    assert "channels.chat.auth_server" in forged.reason
    assert [each.rcpt_tos for each in platform.smtp.envelopes] == [[ANN]]


async def test_a_thread_is_one_conversation_which_nobody_else_can_enter(bench, platform):
    await platform.deliver(mail("one", Subject="Plans", Message_ID="<1@x>"))
    await bench.settled(1)
    (reply,) = platform.smtp.mails
    assert (reply["Subject"], reply["In-Reply-To"]) == ("Re: Plans", "<1@x>")
    for sender in (ANN, BOB):
        await platform.deliver(mail("two", sender, In_Reply_To=reply["Message-ID"]))
    await platform.deliver(mail("three", Subject="Plans"))
    first, answer, third_party, fresh = [each.conversation for each in await bench.settled(4)]
    assert first == answer and len({first, third_party, fresh}) == 3


async def test_later_parts_and_posts_stay_in_their_thread_after_a_restart(bench, platform):
    bench.reply = lambda _: Reply("here", [Attachment("a", b"1"), Attachment("b", b"2")])
    await platform.deliver(mail("one", Subject="Plans", Message_ID="<1@x>"))
    (message,) = await bench.settled(1)
    await restart(bench)
    await bench.service.parts.intake.post(message.conversation, "more", key=None, attachments=())
    await bench.settled(2)
    heads = [(each["Subject"], each["References"]) for each in platform.smtp.mails]
    assert heads == [("Re: Plans", "<1@x>")] * 3


async def test_an_answer_to_a_post_is_in_the_post_s_conversation(bench, platform):
    post = bench.service.parts.intake.post
    await post(f"{NAME}:{ANN.upper()}", "# Digest\nAll is well", key=None, attachments=())
    await bench.settled(1)
    (sent,) = platform.smtp.mails
    assert (sent["Subject"], sent["Auto-Submitted"]) == ("Digest", "auto-generated")
    await platform.deliver(mail("why?", References=sent["Message-ID"]))
    assert [each.conversation for each in await bench.settled(2)] == [f"{NAME}:{ANN}"] * 2


async def test_a_repeat_has_the_same_message_id(bench, platform):
    platform.fault = "lose"
    await platform.say("one")
    (message,) = await bench.settled(1)
    assert [each["Message-ID"] for each in platform.smtp.mails] == [message.replies[0].receipt] * 2


async def test_two_mails_with_one_message_id_are_both_answered(bench, platform):
    for text in ("one", "two"):
        await platform.deliver(mail(text, Message_ID="<same@x>", References="<root@example.org>"))
    await bench.ends_with("one", "two")


async def test_a_new_uidvalidity_loses_nothing_below_the_old_uid(bench, platform):
    for text in ("one", "two", "three"):
        await platform.say(text)
    await bench.settled(3)
    await bench.crash()
    platform.imap.select_folder(platform.mailbox)
    platform.imap.delete_messages([1, 2])
    platform.imap.expunge()
    await platform.say("four")
    await platform.redeliver()
    await bench.start()
    await bench.ends_with("one", "two", "three", "four")


@pytest.fixture
def days_back(platform):
    """Ask for it before `bench`. Dovecot files nothing under a date far ahead."""
    now_ms, days = platform.clock.now_ms, [10]
    platform.clock.now_ms = lambda: now_ms() - days[0] * 86_400_000
    return days


async def test_a_rebuilt_mailbox_offers_nothing_whose_key_may_be_gone(days_back, bench, platform):
    await platform.say("one")
    await bench.settled(1)
    await bench.crash()
    days_back[0], offered = 0, set()
    await bench.start()
    for count, text in enumerate(("two", "three"), 2):
        await platform.say(text)
        await bench.settled(count)
    bench.service.parts.intake.intercept = lambda inbound: offered.add(inbound.text)
    await platform.redeliver()
    await bench.ends_with("one", "two", "three")
    assert offered == {"two", "three", "last"}


async def test_mail_from_before_the_first_start_is_left_alone(bench, platform):
    await bench.crash()
    platform.imap.create_folder("other")
    platform.mailbox = "other"
    long_ago = format_datetime(instant(platform.clock.now_ms() - 86_400_000))
    await platform.deliver(mail("last year's"), ago_s=365 * 86_400)
    await platform.deliver(mail("an hour old"), ago_s=3_600)
    await platform.deliver(mail("restored today", Received=f"by mx; {long_ago}"))
    await restart(bench)
    await bench.ends_with()
    await platform.deliver(mail("moved in"), ago_s=3_600)
    assert (await bench.settled(2))[1].state == "silent" and platform.unread()[:3] == [1, 2, 3]


async def test_an_idle_mailbox_causes_no_writes(bench, platform, monkeypatch):
    await platform.say("one")
    await bench.settled(1)
    inbox, kept = bench.service.parts.inboxes[NAME], []
    monkeypatch.setattr(inbox, "keep", lambda *args: kept.append(args))
    await platform.clock.sleep(20)
    assert kept == []


async def test_a_large_mail_arrives_whole_and_a_huge_one_fails_aloud(bench, platform, monkeypatch):
    for module in (reading, receiver):
        monkeypatch.setattr(module, "MAIL_BYTES", 500_000)
    for size in (300_000, 600_000):
        await platform.say("see", file=Attachment("big.bin", bytes(size)))
    large, huge = await bench.settled(2)
    assert (large.state, len(bench.turns[0].attachments[0].data)) == ("answered", 300_000)
    assert huge.state == "failed" and "over the limit" in huge.reason
    assert "too large" in huge.notices[0].text


async def test_a_mail_that_cannot_be_fetched_does_not_block_for_ever(bench, platform, monkeypatch):
    monkeypatch.setattr(receiver, "_FETCH_PATIENCE_S", 1)
    monkeypatch.setattr(receiver, "_FETCH_TRIES", 2)
    platform.wire.cut_at = b"UID FETCH 1 "
    await platform.say("one")
    await platform.say("two")
    stuck, behind = await bench.settled(2)
    assert (stuck.state, behind.state) == ("rejected", "answered")
    assert "cannot be fetched" in stuck.reason and 1 in platform.unread()


@pytest.mark.parametrize("key", ["password", "mailbox"])
async def test_a_wrong_setting_is_named(bench, key):
    await restart(bench, **{key: "not-the-right-one"})
    await bench.until(bench.problems)
    (problem,) = await bench.problems()
    assert problem.startswith("channel-refused") and key in problem


async def test_reading_back_changes_nothing_and_never_falls_short(platform, tmp_path):
    keys = Table(tomllib.loads(platform.read_back()), tmp_path)
    reader = keys.parse(EmailReadBackSettings).build(platform.clock)
    await platform.say("one")
    await platform.say("beep", "bot")
    await platform.deliver(mail("ours", AGENT, Message_ID=f"<midwatch.{'0' * 24}@midwatch.test>"))
    seen = await reader.since(platform.chat, 0)
    assert [each.by_person for each in seen] == [True, False, False]
    assert seen[0].sender == ANN and platform.unread() == [1, 2, 3]
    with pytest.raises(Unavailable, match="nowhere"):
        await reader.since("nowhere", 0)
    await platform.say("two")
    platform.wire.cut_at = b"UID FETCH 4 "
    with pytest.raises(Unavailable):
        await reader.since(platform.chat, 0)
    platform.wire.cut_at = b"BODY.PEEK"  # what came earlier that day is not downloaded
    assert await reader.since(platform.chat, platform.clock.now_ms() + 60_000) == []
