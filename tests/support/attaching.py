"""Hand-built homes for `init --for`."""

import asyncio
import io
import os
import re
import socket
import sys
import tomllib
import warnings
from contextlib import redirect_stderr, redirect_stdout

import pytest

from midwatch import cli
from tests.support.process import Result
from tests.support.telegram import TOKEN

HERMES = """\
# My Hermes
model: {default: fake}
platforms:
    telegram:   # the bot
        extra:
            base_url: URL/bot
"""
OPENCLAW = """\
// My OpenClaw
{
  channels: {
    discord: { token: 'hunter2' },
    slack: { enabled: false },
    telegram: { // the bot
      botToken: "${BOT}",
      apiRoot: 'URL',
      allowFrom: ["tg:7", 8, "*", "@name"],
    },
  },
}
"""


class Machine:
    """A user's folders. The command runs in this process, on a thread, which is far quicker."""

    def __init__(self, folder, telegram):
        self.folder, self.telegram = folder, telegram

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(re.sub(r"\bURL\b", self.telegram.url, text))
        return path

    def hermes(self, config=HERMES, env=""):
        self.write(
            ".hermes/.env", f"TELEGRAM_BOT_TOKEN={TOKEN}\nTELEGRAM_ALLOWED_USERS=1, 2\n{env}"
        )
        return self.write(".hermes/config.yaml", config)

    def openclaw(self, config=OPENCLAW):
        self.write(".openclaw/.env", f"BOT={TOKEN}\n")
        return self.write(".openclaw/openclaw.json", config)

    def toml(self, name="gateway.toml"):
        return tomllib.loads((self.folder / name).read_text())

    @property
    def relay(self):
        return "http://" + self.toml()["listen"]

    def move_relay(self):
        """To a port that no other test can have chosen too."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        path = self.folder / "gateway.toml"
        path.write_text(path.read_text().replace(self.toml()["listen"], listen))

    async def init(self, agent, *args):
        result = await asyncio.to_thread(main, ["init", "--for", agent, *args])
        assert TOKEN.partition(":")[2] not in result.out + result.err
        assert "hunter2" not in result.out + result.err
        return result


def main(args):
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["midwatch", *args])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")
            cli.main()
    return Result(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def machine_in(tmp_path, monkeypatch, real_telegram):
    for name in [
        name for name in os.environ if name.startswith(("HERMES", "OPENCLAW", "TELEGRAM"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Machine(tmp_path, real_telegram)


def results(report):
    return {step["name"]: step["result"] for step in report["proof"]}
