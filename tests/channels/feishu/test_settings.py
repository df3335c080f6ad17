from pathlib import Path

import pytest

from midwatch.channels.feishu.channel import FeishuSettings
from midwatch.core.clock import Clock
from midwatch.core.config import Table
from midwatch.core.errors import ConfigError, InvalidInput


def settings(**keys):
    keys = {"app_id": "cli_a1", "app_secret": "app-secret-1"} | keys
    return Table(keys, Path("gateway.toml")).parse(FeishuSettings)


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"app_id": "a1"}, "App ID"),
        ({"allow": ["ann@example.org"]}, "begin with ou_"),
        ({"events": "webhook", "verification_token": "token-1"}, "needs encrypt_key"),
        ({"encrypt_key": "the-key-1"}, 'Add events = "webhook"'),
    ],
)
def test_a_mistake_names_its_fix(keys, fix):
    with pytest.raises(ConfigError, match=fix):
        settings(**keys)


def test_only_a_webhook_needs_hooks():
    hooked = settings(events="webhook", encrypt_key="the-key-1", verification_token="token-1")
    assert hooked.needs_hooks() and not settings().needs_hooks()


def test_a_thread_shares_its_chat():
    channel = settings().build("lark", Clock())
    assert channel.address("lark:oc_1:om_2").chat == "lark:oc_1"
    with pytest.raises(InvalidInput, match="lark:oc_"):
        channel.address("lark:oc_1:../x")
