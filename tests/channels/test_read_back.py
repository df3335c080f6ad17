import pytest

from midwatch.channels import Arrival
from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes
from tests.support.rig import READ

PLATFORM = '\n[platform]\nkind = "board"\ntoken = "the-witness-s-own"'


def chat(folder, clock, keys, *others, chats='["hall"]'):
    return Watched(folder, clock, f'kind = "chat"\nchats = {chats}\n{keys}{PLATFORM}', others)


@pytest.fixture
async def watched(rig, clock, board):
    board.hidden.add(board.post("from before the gateway"))
    clock.skip(1)
    await rig.start('[channels.board]\nallow = ["ann"]')
    reach = f'url = "{rig.service.url}"\ntoken = "{READ}"'
    gateway = Watched(rig.folder, clock, f'name = "gw"\nkind = "midwatch"\n{reach}')
    watched = chat(rig.folder, clock, 'gateway = "gw"', gateway)
    assert (await watched()).verdict == "ok"
    return watched


async def later(clock, seconds):
    clock.skip(seconds)
    await clock.run(6)


async def test_a_message_that_the_gateway_never_recorded_is_found(watched, rig, clock, board):
    board.post("hello")
    board.post("let me in", "stranger")
    await rig.until_states("answered", "rejected")
    board.hidden.add(lost := board.post("are you there?"))
    await later(clock, 200)
    assert (await watched()).verdict == "ok"
    await later(clock, 200)
    for result in (await watched(), await watched.once()):
        (found,) = result.findings
        assert (found.code, found.subject) == ("unrecorded", "board:hall")
        assert f"{lost} from ann" in found.evidence and "1 message(s)" in found.detail
    board.hidden.remove(lost)
    await later(clock, 3_600)
    assert (await watched()).verdict == "ok"


async def test_a_receipt_must_exist_however_long_the_turn_took(watched, rig, clock, board):
    async def slow(turn):
        await clock.sleep(900)
        return "at last"

    rig.reply = slow
    board.post("hello")
    for _ in range(3):
        await later(clock, 250)
        assert (await watched()).verdict == "ok"
    await later(clock, 400)
    (message,) = await rig.until_states("answered")
    board.delete(message.replies[0].receipt)
    (found,) = (await watched()).findings
    assert found.code == "receipt-missing" and message.id in found.evidence


async def test_what_was_lost_while_the_witness_was_down_is_found(watched, clock, board):
    board.hidden.add(board.post("lost"))
    await later(clock, 3 * 86_400)
    assert codes(await watched()) == ["unrecorded"]


async def test_a_stopped_gateway_s_file_is_read(watched, rig, clock, board):
    board.post("hello")
    await rig.until_states("answered")
    await rig.stop()
    board.post("anyone?")
    clock.skip(301)
    gateway = Watched(rig.folder, clock, 'name = "gw"\nkind = "midwatch"\nhome = "gateway-state"')
    result = await chat(rig.folder, clock, 'gateway = "gw"', gateway).once()
    assert not result.doubts and result.findings[0].detail.startswith("1 message(s) from people")


async def test_another_agent_s_chat_is_judged_by_what_follows(tmp_path, clock, board):
    watched = chat(tmp_path, clock, 'agent = "agent"\nallow = ["ann"]')
    await watched()
    root = board.post("one")
    board.post("re: one", "agent", thread=root)
    board.post("hello?", "stranger")
    clock.skip(301)
    assert (await watched()).verdict == "ok"
    board.post("and this?", thread=root)
    board.post("something else", "agent")
    clock.skip(301)
    assert codes(await watched()) == ["unanswered"]
    only_mentions = chat(tmp_path, clock, 'agent = "agent"\ngroups = "mentioned"')
    assert (await only_mentions.once()).verdict == "ok"
    board.post("re: and this?", "agent", thread=root)
    assert (await watched()).verdict == "ok"


async def test_nothing_is_owed_from_before_the_agent_s_first_arrival(watched, rig, clock, board):
    def arrive():
        clock.skip(1)
        board.posts.append(Arrival(id="0", at_ms=clock.now_ms(), sender="agent"))

    board.hidden.add(board.post("shall we invite the bot?"))
    arrive()
    board.post("hello")
    await rig.until_states("answered")
    await later(clock, 400)
    assert (await watched()).verdict == "ok"
    board.hidden.add(board.post("said while it was put out"))
    arrive()
    await later(clock, 400)
    assert codes(await watched.once()) == ["unrecorded"]


@pytest.mark.parametrize(("newcomer", "found"), [("agent", []), ("lurker", ["unrecorded"])])
async def test_before_its_first_reply_an_arrival_may_be_the_gateways(
    watched, rig, clock, board, newcomer, found
):
    board.hidden.add(board.post("shall we invite the bot?"))
    clock.skip(1)
    board.posts.append(Arrival(id="0", at_ms=clock.now_ms(), sender=newcomer))
    await later(clock, 400)
    for result in (await watched(), await watched.once()):
        assert result.verdict == "unknown" and all(doubt.passing for doubt in result.doubts)
    board.post("hello")
    await rig.until_states("answered")
    assert codes(result := await watched()) == found and not result.doubts


async def test_once_the_gateway_has_been_in_a_chat_no_arrival_excuses_it(
    watched, rig, clock, board
):
    board.post("hello")
    await rig.until_states("answered")
    await later(clock, 400)
    assert (await watched()).verdict == "ok"
    await later(clock, 400)
    board.hidden.add(board.post("said while it was put out"))
    clock.skip(1)
    board.posts.append(Arrival(id="0", at_ms=clock.now_ms(), sender="agent"))
    await later(clock, 400)
    assert codes(await watched()) == ["unrecorded"]


async def test_what_retention_removed_while_the_witness_was_down_is_no_loss(
    watched, rig, clock, board
):
    board.post("hello")
    await rig.until_states("answered")
    await later(clock, 20 * 86_400)
    await later(clock, 600)
    board.hidden.add(lost := board.post("lost"))
    await later(clock, 20 * 86_400)
    while await rig.store.prune(30 * 86_400):
        pass
    assert await rig.all() == []
    (found,) = (result := await watched()).findings
    assert found.detail.startswith("1 message(s)") and f"{lost} from ann" in found.evidence
    assert "retention" in result.advice[0] and not (await watched()).advice


async def test_a_quiet_gateway_s_emptied_journal_excuses_no_recent_loss(watched, rig, clock, board):
    await later(clock, 60)
    board.hidden.add(lost := board.post("lost"))
    await later(clock, 3_600)
    while await rig.store.prune(1):  # it leaves only its own entry, as after a month of quiet
        pass
    (found,) = (await watched()).findings
    assert f"{lost} from ann" in found.evidence


async def test_an_arrival_is_no_answer_and_a_long_wait_is_seen_through(tmp_path, clock, board):
    watched = chat(tmp_path, clock, 'agent = "agent"\nanswer_within = "2d"')
    await watched()
    board.post("hello", "agent")
    board.post("are you there?")
    board.posts.append(Arrival(id="0", at_ms=clock.now_ms(), sender="agent"))
    for found in ([], ["unanswered"]):
        clock.skip(1.1 * 86_400)
        assert codes(await watched()) == found


async def test_what_cannot_be_read_is_unknown_and_hides_no_other_chat(tmp_path, clock, board):
    watched = chat(tmp_path, clock, 'agent = "agent"', chats='["attic", "hall"]')
    assert (await watched()).verdict == "unknown"
    board.post("hello")
    clock.skip(301)
    assert codes(result := await watched()) == ["unanswered"] and "attic" in result.doubts[0].detail


async def test_a_channel_that_the_gateway_lacks_is_unknown(watched, rig, clock):
    gateway = type("Other", (), {"check": watched.checks["gw"]})
    result = await chat(rig.folder, clock, 'gateway = "gw"\nchannel = "bord"', gateway)()
    assert result.verdict == "unknown" and "no channel 'bord'" in result.doubts[0].detail


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (PLATFORM, "either `gateway`"),
        ('agent = "a"\n[platform]\nkind = "telegram"', "no platform that can be read back"),
        ('agent = "a"\n[platform]\nkind = "board"', r"checks\[it\].platform: token: missing"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, board, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        Watched(tmp_path, None, f'kind = "chat"\nchats = ["hall"]\n{keys}')
