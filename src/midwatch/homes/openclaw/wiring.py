"""OpenClaw's Telegram accounts, found in the order in which OpenClaw itself reads them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.files import read_bounded
from midwatch.core.secrets import Secret
from midwatch.homes import wiring
from midwatch.homes.documents import dig, mapping
from midwatch.homes.openclaw.config import Config
from midwatch.homes.openclaw.models import endpoints
from midwatch.homes.wiring import TELEGRAM, Bot, Change, Wiring, entries, first, text

_CHANNEL = ("channels", "telegram")
_NOT_CHANNELS = ("telegram", "defaults", "modelByChannel")
_PROXIES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
_TOKEN_BYTES = 16 * 1024


def read(named: Path | None) -> Wiring:
    config = Config(named)
    telegram = _Telegram(config)
    if not telegram.bots:
        reasons = "; ".join(f"{name}: {why}" for name, why in telegram.left_out.items())
        raise ConfigError(
            f"{config.path} has no Telegram bot that can be relayed"
            + (f" ({reasons})." if reasons else ".")
            + " To watch OpenClaw without a relay, run `midwatch init` without --for."
        )
    others = {f"telegram-{name}": why for name, why in telegram.left_out.items()}
    for name, channel in mapping(config.data, "channels").items():
        if name not in _NOT_CHANNELS and dig(channel, "enabled") is not False:
            others[name] = ""
    proxy, managed = first(config.env, *_PROXIES), bool(telegram.managed_proxy())
    models = endpoints(named, proxy, managed_proxy=managed)
    return Wiring(config.home, telegram.bots, others, telegram.changes, [*telegram.notes()], models)


class _Telegram:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._shared = mapping(config.data, *_CHANNEL)
        self._accounts = {k: mapping(v) for k, v in mapping(self._shared, "accounts").items()}
        self.bots: list[Bot] = []
        self.left_out: dict[str, str] = {}
        for name in self._enabled():
            try:
                self.bots.append(self._bot(name))
            except (ConfigError, InvalidInput) as error:
                self.left_out[name] = str(error)

    def _enabled(self) -> list[str]:
        has_token = self._shared.get("botToken") or self._shared.get("tokenFile")
        has_token = has_token or first(self._config.env, "TELEGRAM_BOT_TOKEN")
        implied = has_token and "default" not in map(str.lower, self._accounts)
        names = [*(["default"] if implied else []), *self._accounts]
        if self._shared.get("enabled") is False:
            return []
        return [name for name in names if self._settings(name).get("enabled") is not False]

    def _settings(self, account: str) -> dict[str, Any]:
        return self._shared | self._accounts.get(account, {})

    def _bot(self, account: str) -> Bot:
        settings, expand = self._settings(account), self._config.expand
        if text(settings.get("webhookUrl")):
            raise ConfigError(
                "it receives by webhook, and the relay serves only polling. Remove its webhookUrl"
            )
        root = (
            re.sub(r"/bot\d+:[^/]+$", "", expand(settings.get("apiRoot")).rstrip("/")) or TELEGRAM
        )
        proxy = wiring.proxy_url(expand(settings.get("proxy")) or self._general_proxy(root))
        listed = (
            [] if settings.get("dmPolicy") == "disabled" else entries(settings.get("allowFrom"))
        )
        allow = wiring.user_ids(map(self._expanded_if_set, listed))
        return Bot(account, Secret(self._token(account)), root, proxy, allow)

    def _expanded_if_set(self, entry: str) -> str:
        name = entry.partition("${")[2].rstrip("}")
        return self._config.expand(entry) if first(self._config.env, name) else entry

    def _token(self, account: str) -> str:
        for level in (self._accounts.get(account, {}), self._shared):
            if file := self._config.expand(level.get("tokenFile")):
                return _token_in(self._config.home / Path(file).expanduser())
            if isinstance(token := level.get("botToken"), dict):
                if token.get("source") != "env":
                    raise ConfigError(
                        "its token is with a secret provider, which this command does not open. "
                        "Write the gateway's config by hand"
                    )
                return self._config.variable(text(token.get("id")))
            if found := self._config.expand(token):
                return found
        if account.lower() != "default":
            raise ConfigError("it has no botToken or tokenFile")
        return self._config.variable("TELEGRAM_BOT_TOKEN")

    def _general_proxy(self, root: str) -> str:
        env = self._config.env
        if managed := self.managed_proxy():
            return managed
        return "" if wiring.bypasses(env, wiring.host(root)) else first(env, *_PROXIES)

    def managed_proxy(self) -> str:
        section = mapping(self._config.data, "proxy")
        url = self._config.expand(section.get("proxyUrl"))
        url = url or first(self._config.env, "OPENCLAW_PROXY_URL")
        return "" if section.get("enabled") is False else url

    def changes(self, relay: str) -> list[Change]:
        config, found = self._config, []
        if first(config.env, *_PROXIES):
            found += wiring.exempt(config.dotenv, config.env, [wiring.host(relay)])
        relayed = [bot.account for bot in self.bots]
        for account in relayed:
            settings = self._settings(account)
            # An account's own proxy takes every call, whatever NO_PROXY says.
            wanted = {"apiRoot": relay} | ({"proxy": ""} if text(settings.get("proxy")) else {})
            for name, value in wanted.items():
                if settings.get(name) == value:
                    continue
                if account in self._accounts:
                    found.append(config.change((*_CHANNEL, "accounts", account, name), value))
                    continue
                found += self._kept_from_inheriting(name, relayed)
                found.append(config.change((*_CHANNEL, name), value))
        return found

    def _kept_from_inheriting(self, name: str, relayed: list[str]) -> Iterator[Change]:
        """The default account's settings are also those of any account that lacks its own."""
        for account, own in self._accounts.items():
            if account not in relayed and name not in own:
                was = text(self._shared.get(name)) or TELEGRAM
                yield self._config.change((*_CHANNEL, "accounts", account, name), was)

    def notes(self) -> Iterator[str]:
        if first(self._config.env, *_PROXIES):
            if first(os.environ, "no_proxy", "NO_PROXY"):
                yield "A NO_PROXY in OpenClaw's environment wins over .env: list 127.0.0.1 in it."
            yield "OpenClaw reads NO_PROXY only as it starts, so restart it after a change."
        if self.managed_proxy():
            yield "OpenClaw has a managed proxy, which must let calls to 127.0.0.1 go direct."


def _token_in(file: Path) -> str:
    try:
        return read_bounded(file, _TOKEN_BYTES).decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(f"its tokenFile {file} cannot be read: {error.strerror}") from None
