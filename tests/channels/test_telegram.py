import pytest

from midwatch import Attachment
from midwatch.conformance import ChannelSuite, FastClock, Platform
from tests.support.telegram import SENDS, TOKEN, FakeTelegram, error

_ERRORS = {
    "limit": lambda: error(429, "Too Many Requests", retry_after=3),
    "reject": lambda: error(400, "Bad Request: not allowed"),
    "outage": lambda: error(502, "Bad Gateway"),
    "lose": lambda: "lose",
}


class Chat(Platform):
    settles_unknown = False

    def __init__(self, telegram):
        self.clock, self.telegram, self.said = telegram.clock, telegram, []
        telegram.fault = self._fault

    def _fault(self, call):
        if call.method not in SENDS or not (fault := self.fault):
            return None
        self.fault = fault if fault in ("reject", "outage") else None
        return _ERRORS[fault]()

    def table(self):
        return (
            f'kind = "telegram"\ntoken = "{TOKEN}"\napi_url = "{self.telegram.url}"\nallow = [1, 3]'
        )

    async def say(self, text, by="person", file=None):
        sender = {"id": {"person": 1, "stranger": 2, "bot": 3}[by], "is_bot": by == "bot"}
        fields = {"from": sender}
        if file:
            self.telegram.files["f"] = file.data
            fields["document"] = {"file_id": "f", "file_unique_id": "f", "file_name": file.name}
        self.said.append(self.telegram.push(text or None, **fields))

    async def redeliver(self):
        for update in self.said:
            self.telegram.push_update(**update)

    async def replies(self):
        return [
            Attachment(*call.params["document"]) if "document" in call.params else call.text
            for call in self.telegram.sent
        ]

    async def cut_off(self, is_cut):
        await (self.telegram.stop() if is_cut else self.telegram.start())


class TestTelegram(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeTelegram(FastClock()) as telegram:
            yield Chat(telegram)
