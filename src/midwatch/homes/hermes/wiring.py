"""Hermes's Telegram settings, found in the order in which Hermes itself reads them."""

import ipaddress
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from midwatch.core.errors import ConfigError, NotFound
from midwatch.core.files import read_bounded
from midwatch.core.paths import is_dir, is_file
from midwatch.core.secrets import Secret
from midwatch.homes import documents, hermes, wiring
from midwatch.homes.documents import Document, dig, mapping
from midwatch.homes.documents.spans import Key
from midwatch.homes.hermes.models import endpoints
from midwatch.homes.wiring import TELEGRAM, Bot, Change, Endpoint, Wiring, entries, first, text

_TOP, _PLATFORM = ("telegram",), ("platforms", "telegram")
_NESTED = ("gateway", *_PLATFORM)
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy")
_FALLBACK_IP = "149.154.167.220"  # Telegram's; never dialled while base_url names another host
_TURNED_ON_BY = {
    "discord": "DISCORD_BOT_TOKEN",
    "slack": "SLACK_BOT_TOKEN",
    "whatsapp": "WHATSAPP_ENABLED",
    "whatsapp_cloud": "WHATSAPP_CLOUD_ACCESS_TOKEN",
    "signal": "SIGNAL_HTTP_URL",
    "mattermost": "MATTERMOST_TOKEN",
    "matrix": "MATRIX_HOMESERVER",
    "homeassistant": "HASS_TOKEN",
    "email": "EMAIL_ADDRESS",
    "sms": "TWILIO_ACCOUNT_SID",
    "api_server": "API_SERVER_ENABLED",
    "webhook": "WEBHOOK_ENABLED",
    "msgraph_webhook": "MSGRAPH_WEBHOOK_ENABLED",
    "dingtalk": "DINGTALK_CLIENT_ID",
    "feishu": "FEISHU_APP_ID",
    "wecom": "WECOM_BOT_ID",
    "wecom_callback": "WECOM_CALLBACK_CORP_ID",
    "weixin": "WEIXIN_TOKEN",
    "bluebubbles": "BLUEBUBBLES_SERVER_URL",
    "qqbot": "QQ_APP_ID",
    "yuanbao": "YUANBAO_APP_ID",
}


def read(named: Path | None) -> Wiring:
    config = _Config(home := _home(named))
    others = dict.fromkeys(config.other_platforms(), "")
    return Wiring(home, [config.bot()], others, config.changes, [], config.models())


def _home(named: Path | None) -> Path:
    home = named.expanduser().absolute() if named else _active_profile(hermes.default_home())
    for place in (home / ".hermes", home):
        if any(is_file(place / name) for name in ("config.yaml", ".env")):
            return place
    raise NotFound(f"{home} holds no config.yaml or .env. Name Hermes's home with --home.")


def _active_profile(root: Path) -> Path:
    """`hermes profile use` moves the home of every later `hermes gateway`."""
    file = root / "active_profile"
    said = read_bounded(file, documents.MOST_BYTES) if is_file(file) else b""
    profile = root / "profiles" / (name := said.decode(errors="replace").strip())
    return profile if re.fullmatch(r"[\w-]+", name) and is_dir(profile) else root


class _Config:
    def __init__(self, home: Path) -> None:
        self._yaml = documents.read(home / "config.yaml", "yaml")
        self._dotenv = documents.read(home / ".env", "env")
        self._legacy = documents.read(home / "gateway.json", "json5").data
        self._env = _environment(self._dotenv)
        blocks = (_TOP, _NESTED, _PLATFORM)
        # The first of these blocks that exists is read a second time, over all the others.
        self._own = next((k for k in blocks if isinstance(dig(self._yaml.data, *k), dict)), _TOP)

    def bot(self) -> Bot:
        env, own = self._env, mapping(self._yaml.data, *self._own)
        token = first(env, "TELEGRAM_BOT_TOKEN") or text(self._platform("telegram").get("token"))
        if not token:
            raise ConfigError(
                f"Hermes has no TELEGRAM_BOT_TOKEN in {self._dotenv.path} or in this shell, and "
                "only Telegram can be relayed. If it gets one elsewhere, export it here. To watch "
                "Hermes without a relay, run `midwatch init` without --for."
            )
        if _is_off(self._platform("telegram").get("enabled")):
            raise ConfigError(f"Telegram is turned off in {self._yaml.path}")
        if first(env, "TELEGRAM_WEBHOOK_URL"):
            raise ConfigError(
                "Hermes receives by webhook, and the relay serves only polling. Remove "
                f"TELEGRAM_WEBHOOK_URL from {self._dotenv.path} or its environment, and run again."
            )
        users = first(env, "TELEGRAM_ALLOWED_USERS") or own.get("allow_from")
        allow = wiring.user_ids(entries(users) + entries(env.get("GATEWAY_ALLOWED_USERS")))
        return Bot("default", Secret(token), self._root(), self._proxy(), allow)

    def models(self) -> list[Endpoint]:
        return endpoints(self._yaml, self._env, first(self._env, *_PROXIES))

    def other_platforms(self) -> Iterator[str]:
        data = self._yaml.data
        listed = mapping(data, "platforms") | mapping(data, "gateway", "platforms")
        for name in dict.fromkeys([*_TURNED_ON_BY, *map(str, listed)]):
            enabled = self._platform(name).get("enabled")
            variable = first(self._env, _TURNED_ON_BY.get(name, ""))
            wanted = enabled or (variable and not _is_off(variable))
            if name != "telegram" and wanted and not _is_off(enabled):
                yield name

    def changes(self, relay: str) -> list[Change]:
        wanted = {"base_url": f"{relay}/bot"}
        # Without it Hermes asks base_url for files, at a path that no Bot API serves.
        files = text(self._extra("base_file_url")[1])
        if not files or files.startswith(self._root() + "/"):
            wanted["base_file_url"] = f"{relay}/file/bot"
        found = [
            Change(self._yaml.path, "yaml", self._extra(name)[0], value)
            for name, value in wanted.items()
            if self._extra(name)[1] != value
        ]
        return found + self._past_the_proxy(wiring.host(relay))

    def _past_the_proxy(self, relay: str) -> list[Change]:
        """Hermes asks NO_PROXY about api.telegram.org and its fallback addresses, and never about
        base_url. Exempting a fallback address frees the gateway's calls alone. Exempting the name
        would also cut off `hermes send` and cron's own sender, which still need the proxy.
        """
        if not (self._own_proxy() or first(self._env, *_PROXIES)):
            return []
        listed = first(self._env, "TELEGRAM_FALLBACK_IPS") or self._extra("fallback_ips")[1]
        usable = next(filter(_is_public, entries(listed)), None)
        added = Change(self._dotenv.path, "env", ("TELEGRAM_FALLBACK_IPS",), _FALLBACK_IP)
        exempted = wiring.exempt(self._dotenv, self._env, [relay, usable or _FALLBACK_IP])
        return exempted if usable or not exempted else [added, *exempted]

    def _own_proxy(self) -> str:
        configured = text(dig(self._yaml.data, *self._own, "proxy_url"))
        return first(self._env, "TELEGRAM_PROXY") or configured

    def _proxy(self) -> str | None:
        if wiring.bypasses(self._env, wiring.host(TELEGRAM)):
            return None
        exempt = wiring.bypasses(self._env, wiring.host(self._root()))
        return wiring.proxy_url(
            self._own_proxy() or ("" if exempt else first(self._env, *_PROXIES))
        )

    def _root(self) -> str:
        key, value = self._extra("base_url")
        if not value:
            return TELEGRAM
        if not (found := re.fullmatch(r"(.+)/bot(?:\{(?:bot[_-])?token\})?", text(value))):
            raise ConfigError(
                f"{self._yaml.path}: {'.'.join(key)} does not end in /bot, so the relay cannot "
                "tell where the Bot API is"
            )
        return found[1]

    def _extra(self, name: str) -> tuple[Key, Any]:
        """The key that decides a setting, and its value."""
        for block in (self._own, _PLATFORM, _NESTED):
            if name in (extra := mapping(self._yaml.data, *block, "extra")):
                return (*block, "extra", name), extra[name]
        return (*_PLATFORM, "extra", name), dig(self._legacy, *_PLATFORM, "extra", name)

    def _platform(self, name: str) -> dict[str, Any]:
        data = self._yaml.data
        merged = mapping(self._legacy, "platforms", name) | mapping(
            data, "gateway", "platforms", name
        )
        merged |= mapping(data, "platforms", name)
        return merged | {
            key: value for key, value in mapping(data, name).items() if key == "enabled"
        }


def _environment(dotenv: Document) -> Mapping[str, str]:
    """As the library's `resolve_variables`, which copies all the variables again for each one."""
    from dotenv.variables import parse_variables

    env = dict(os.environ)
    for name, value in dotenv.data.items():
        env[name] = "".join(atom.resolve(env) for atom in parse_variables(value))
    return env


def _is_off(value: object) -> bool:
    return str(value).strip().lower() in ("false", "0", "no", "off")


def _is_public(address: str) -> bool:
    """Hermes ignores any other fallback address."""
    try:
        return not ipaddress.IPv4Address(address).is_private
    except ValueError:
        return False
