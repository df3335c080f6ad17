"""Judging the address to which an agent sends its model calls."""

import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from midwatch.core import config
from midwatch.homes.wiring import bypasses, host

NOT_PLAIN = "its address is not a plain http or https one, without a password or a query"
BY_HOST = "{agent} chooses its key, API or prompt caching by the host {host}, which a meter hides"


def is_plain(url: str) -> bool:
    try:
        return "@" not in urlsplit(config.url(url)).netloc
    except ValueError:
        return False


def is_under(url: str, domains: Iterable[str]) -> bool:
    return any(f".{host(url).rstrip('.')}".endswith(f".{domain}") for domain in domains)


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def is_proxied(url: str, proxy: str, env: Mapping[str, str]) -> bool:
    return bool(proxy) and not is_loopback(host(url)) and not bypasses(env, host(url))
