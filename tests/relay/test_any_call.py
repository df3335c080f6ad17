"""Whatever parameters an agent sends, the relay's reading of them holds."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.relay import ids, wording
from midwatch.relay.call import Call, stored_call
from midwatch.store.relay.calls import FIRST_PROVISIONAL

METHODS = ("sendMessage", "SENDPHOTO", "sendMediaGroup", "editMessageText", "deleteMessages")
KEYS = (
    *("chat_id", "text", "caption", "parse_mode", "entities", "rich_message", "media"),
    *("message_id", "message_ids", "message_thread_id", "reply_parameters", "reply_markup"),
)
WORDS = (
    "HTML",
    "MarkdownV2",
    "<a href='x'>報告</a> &lt;\\.",
    "\ud83d",
    "",
    " 7",
    "٧",
    "9" * 30,
    "[",
)
PLAIN = st.sampled_from([*WORDS, None, True, -1, 1.5, FIRST_PROVISIONAL])
NESTED = st.lists(PLAIN, max_size=2) | st.dictionaries(
    st.sampled_from(["message_id", "html", "inline_keyboard"]), PLAIN, max_size=2
)
PARAMS = st.dictionaries(st.sampled_from(KEYS), PLAIN | NESTED | NESTED.map(json.dumps))


@settings(max_examples=80)
@given(st.builds(Call, st.sampled_from(METHODS), PARAMS))
def test_any_call_is_stored_whole_can_be_answered_and_has_a_plainest_form(call):
    stored = stored_call(call.layout("ticket").encode().decode(), [])
    assert (stored.method, stored.params) == (call.method, call.params)
    assert json.dumps(ids.stand_in(call, range(call.count), None, 0))
    if marked := wording.marked(call, "again"):
        assert wording.plain_text(marked).endswith("again") or "rich_message" in call.params
    for _ in range(4):
        call = call and wording.plainer(call, "Bad Request")
    assert call is None
