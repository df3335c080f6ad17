import pytest

from midwatch.channels.feishu.read_back import FeishuReadBackSettings
from midwatch.core.errors import Unavailable
from tests.channels.feishu.rest import APP, BOT, GROUP, SECRET, error, ok


@pytest.fixture
async def reading(unattached, clock):
    unattached.is_pushing = False
    settings = FeishuReadBackSettings(app_id=APP, app_secret=SECRET, api_url=unattached.url)
    await (found := settings.build(clock)).open()
    yield found
    await found.close()


async def test_it_sees_every_page_and_threads_on_older_messages(unattached, reading, clock):
    root = unattached.write("old", GROUP)
    clock.skip(60)
    since_ms, said = clock.now_ms(), []
    for n in range(120):
        clock.skip(1)
        where = {"parent": root, "in_thread": True} if n % 2 else {}
        said.append(unattached.write("hi", GROUP, mentions=[BOT], **where))
    unattached.write({}, GROUP, kind="system")
    unattached.recall(said[0])
    seen = await reading.since(GROUP, since_ms)
    assert [each.id for each in seen] == said and not seen[0].by_person
    assert (seen[1].by_person, seen[1].thread, seen[1].mentions) == (True, root, {BOT})
    assert not any("/ws" in call for call in unattached.calls)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: error(230027), "im:message.group_msg"),
        (lambda: error(99991400), "99991400"),
        (lambda: error(230001), "230001"),
        (lambda: ok(items=[], has_more=True), "cut off"),
        (lambda: ok(items=[{"message_id": 1}]), "cannot be read"),
    ],
)
async def test_it_raises_rather_than_give_too_little(unattached, reading, answer, cause):
    unattached.write("in", GROUP, parent=unattached.write("top", GROUP), in_thread=True)
    unattached.broken["container_id_type=thread"] = answer
    with pytest.raises(Unavailable, match=cause):
        await reading.since(GROUP, 1)
