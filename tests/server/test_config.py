import codecs

import pytest

from midwatch import ConfigError
from midwatch.core.secrets import Secret, redact
from midwatch.server.config import load

ECHO = '\n[agent]\nkind = "echo"\n'
TELEGRAM = ECHO + '[channels.telegram]\ntoken = "1:abc"\n'
SAMPLE = """# é
state = "données"
api_token = "${TEST_TOKEN}"
[agent]
kind = "openai"
url = "http://127.0.0.1:1/v1/"
model = "m"
system = '''one
two $${KEPT}'''
[turns]
timeout = "1h30m"
[channels.bot]
kind = "telegram"
token = "1:abc"
allow = [12345, "678"]
"""


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
        SAMPLE.encode("utf-16-le"),
    ],
    ids=["utf-8", "bom", "crlf", "cr", "utf-16", "utf-16-be", "utf-16 with no mark"],
)
def test_a_config_loads_however_it_was_saved(tmp_path, monkeypatch, saved):
    monkeypatch.setenv("TEST_TOKEN", "from-the-environment\n")
    (file := tmp_path / "gateway.toml").write_bytes(saved)
    config = load(file)
    assert (config.process.state, config.process.api_token) == (
        tmp_path / "données",
        "from-the-environment",
    )
    assert (config.agent.system, config.rules.turns.timeout_s) == ("one\ntwo ${KEPT}", 5_400)
    assert config.channels["bot"].allow == {"12345", "678"}
    assert "from-the-environment" not in repr(config)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["agent", "missing", "echo"]),
        ('lisen = "x"' + ECHO, ["lisen", "Did you mean 'listen'"]),
        ("listen = 8700" + ECHO, ["listen", "127.0.0.1:8700"]),
        ('agent = "echo"', ["agent", "[agent]"]),
        ('[agent]\nkind = "OpenAI"', ["agent.kind", "Did you mean 'openai'"]),
        ('[agent]\nkind = "openai"\nurl = "http://x"', ["agent.model", "missing"]),
        ('[agent]\nkind = "openai"\nmodel = "m"\nurl = "x:1/v1"', ["agent.url", "http://"]),
        ('[agent]\nkind = "python"\ntarget = "agent.py"', ["agent.target", "module:function"]),
        ('[agent]\nkind = "command"\ncommand = "a | b"', ["agent.command", "shell"]),
        (ECHO + 'state = "x"', ["agent.state", "above the first [table]"]),
        ('api_token = "${NOT_SET_ANYWHERE}"' + ECHO, ["api_token", "NOT_SET_ANYWHERE", "not set"]),
        ('api_token = ""' + ECHO, ["api_token", "empty"]),
        ('api_token = "same"\nread_token = "same"' + ECHO, ["read_token", "different"]),
        ('database = "my.db"' + ECHO, ["database", "postgresql://"]),
        ('retention = "1h"' + ECHO, ["retention", "4d"]),
        ('state = "C:\\temp"' + ECHO, ["state", "single quotes"]),
        ('state = "C:\\Users"' + ECHO, ["state", "single quotes"]),
        (ECHO + "[turns]\ntimeout = 90", ["turns.timeout", '"90s"']),
        (ECHO + "[turns]\ntimeout = 90s", ["line 5", "timeout", "quotes"]),
        (ECHO + "[turns]\nrequire_reply = True", ["require_reply", "lower case"]),
        (ECHO + "[lanes]\nchat = 0", ["lanes.chat", "from 1"]),
        (ECHO + "[lanes]\nchat = true", ["lanes.chat", "whole number"]),
        (ECHO + f'[notices]\nrepeat = "{"😀" * 100}"', ["notices.repeat", "180"]),
        (ECHO + "[channels.telegarm]", ["channels.telegarm", "Did you mean 'telegram'"]),
        (ECHO + '[channels.telegram]\ntoken = "bot1:hunter2"', ["telegram.token", "BotFather"]),
        (ECHO + "[channels.telegram]\ntoken = “1:hunter2”", ["token", "curly quotes"]),
        (TELEGRAM + "allow = 12345", ["channels.telegram.allow", "[12345]"]),
        (TELEGRAM + 'allow = ["@me"]', ["channels.telegram", "allow", "numeric"]),
        (TELEGRAM + 'on_unknown = "hodl"', ["on_unknown", "Did you mean 'hold'"]),
        (TELEGRAM + 'webhook_url = "https://x/hooks/telegram"', ["hooks_listen", "missing"]),
        ("x = " + "[" * 5_000, ["nested too deeply"]),
        ("#" * 2_000_000, ["limit"]),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, words):
    (file := tmp_path / "gateway.toml").write_text(text, "utf-8")
    with pytest.raises(ConfigError) as raised:
        load(file)
    assert all(word in str(raised.value) for word in [str(file), *words]), raised.value
    assert "hunter2" not in str(raised.value)


def test_a_file_that_notepad_renamed_or_saved_in_a_code_page_is_explained(tmp_path):
    (saved := tmp_path / "gateway.toml.txt").write_bytes(b'state = "donn\xe9es"' + ECHO.encode())
    with pytest.raises(ConfigError, match=r"Remove the \.txt"):
        load(tmp_path / "gateway.toml")
    with pytest.raises(ConfigError, match=r"line 1 .* Save the file as UTF-8"):
        load(saved)


@pytest.mark.parametrize(
    "leak",
    [
        "GET /bot123456789:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/getMe",
        "key sk-AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw was refused",
        "Authorization: Bearer AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw",
        "postgresql://me:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw@db/name",
        f"a configured one: {Secret('tcvCH1vGWJxf')}",
    ],
)
def test_secrets_are_removed_by_value_and_by_shape(leak):
    assert "vGWJxf" not in redact(leak) and "[secret]" in redact(leak)
