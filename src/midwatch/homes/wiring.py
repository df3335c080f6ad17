"""How an agent is connected to Telegram and its models, and how to put a gateway in between."""

import re
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from midwatch.core.secrets import Secret
from midwatch.homes.documents import Document
from midwatch.homes.documents.formats import FormatName
from midwatch.homes.documents.spans import Key

TELEGRAM = "https://api.telegram.org"


class Bot(NamedTuple):
    account: str
    token: Secret
    root: str  # of the Bot API that it calls now
    proxy: str | None
    allow: tuple[int, ...]


class Change(NamedTuple):
    file: Path
    format: FormatName
    key: Key
    value: str


class Endpoint(NamedTuple):
    """Where model calls go. It has either a way to change that address, or a reason not to."""

    name: str
    url: str = ""  # empty where the agent's config does not decide it
    why_not: str = ""
    change: Callable[[str], Change] | None = None
    by_proxy: bool = False  # the agent reaches it through an HTTP proxy
    prices: Mapping[str, Mapping[str, float]] = {}  # the agent's own, by model, as the meter's are


class Wiring(NamedTuple):
    home: Path
    bots: list[Bot]
    others: dict[str, str]  # the channels that cannot be relayed, and why not, if they are bots
    changes: Callable[[str], list[Change]]  # still to be made, for a relay at this root
    notes: list[str]
    models: list[Endpoint]


def text(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def first(env: Mapping[str, str], *names: str) -> str:
    return next(filter(None, (text(env.get(name)) for name in names)), "")


def entries(value: object) -> list[str]:
    """Of a list, or of a text with commas."""
    items = value if isinstance(value, list) else re.split(r"[,\s]+", str(value or ""))
    return [str(item).strip() for item in items if str(item).strip()]


def user_ids(values: Iterable[str]) -> tuple[int, ...]:
    """Names and wildcards list nobody."""
    found = (re.fullmatch(r"(?i)(?:tg:|telegram:)?([0-9]{1,19})", value) for value in values)
    return tuple(dict.fromkeys(int(each[1]) for each in found if each))


def proxy_url(value: str) -> str | None:
    if not value:
        return None
    url = value if "://" in value else f"http://{value}"
    return re.sub(r"(?i)^socks(?:5h)?://", "socks5://", url)


def host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:  # it is refused, with its reason, as the gateway's api_url
        return ""


def bypasses(env: Mapping[str, str], name: str) -> bool:
    listed = entries(env.get("NO_PROXY")) + entries(env.get("no_proxy"))
    no = "*" if "*" in listed else ",".join(entry.removeprefix("*") for entry in listed)
    return bool(urllib.request.proxy_bypass_environment(name, {"no": no}))  # type: ignore[attr-defined]


def exempt(dotenv: Document, env: Mapping[str, str], hosts: list[str]) -> list[Change]:
    """Adds to NO_PROXY. Where both spellings are set, the one in lower case counts."""
    name = "no_proxy" if env.get("no_proxy") else "NO_PROXY"
    listed = text(dotenv.data.get(name, env.get(name)))
    missing = [each for each in hosts if each not in entries(listed)]
    if not missing or listed == "*":
        return []
    return [Change(dotenv.path, "env", (name,), ",".join(filter(None, [listed, *missing])))]
