"""The meter's part: which of the agent's model endpoints go through it, and by which table."""

import re
import urllib.request
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from midwatch.core.secrets import redact
from midwatch.homes.wiring import Change, Endpoint, host
from midwatch.server.attach import addresses
from midwatch.server.attach.files import quoted
from midwatch.server.attach.record import Record

_PATH = re.compile(r"(/key/[^/]+)?/models/([A-Za-z][\w-]*)(/.*)?", re.ASCII)
_TABLE = """
[models.{name}]
upstream = {upstream}
# daily_budget_usd = 20    # a hard cap: past it, calls are refused
"""
_NO_PRICES = """\
# It also refuses a model whose cost is unknown. Give its dollars for a million tokens:
# prices."*" = { input = 3, output = 15 }
"""


class Metered(Struct, frozen=True):
    name: str  # of its table
    url: str  # for the agent to call


class Plan(NamedTuple):
    metered: list[Metered]
    unmetered: dict[str, str]  # and why
    changes: list[Change]
    lacking: str  # tables that the gateway's config would need


def tables(endpoints: list[Endpoint], way_back: Record) -> str:
    """For a new config."""
    return plan(endpoints, "", {}, way_back).lacking


def plan(
    endpoints: list[Endpoint], root: str, upstreams: Mapping[str, str], way_back: Record
) -> Plan:
    """`root` is the gateway's address, and `upstreams` are its tables."""
    found, lacking = Plan([], {}, [], ""), dict[str, str]()
    for each in endpoints:
        name, path, why = _route(each, root, upstreams, way_back)
        if not (name or why):
            if _origin(each.url) not in lacking.values():
                lacking[_name(each.name, [*upstreams, *lacking])] = _origin(each.url)
            why = "the gateway's config has no [models] table for it"
        if why:
            found.unmetered[each.name] = redact(why)
            continue
        found.metered.append(Metered(name, url := f"{root}/models/{name}{path}"))
        if each.change and url != each.url:
            found.changes.append(each.change(url))
    return found._replace(lacking="".join(_table(*each, endpoints) for each in lacking.items()))


def _table(name: str, upstream: str, endpoints: list[Endpoint]) -> str:
    served = (each for each in endpoints if each.prices and _origin(each.url) == upstream)
    lines = []
    for model, rates in {m: r for each in served for m, r in each.prices.items()}.items():
        pairs = ", ".join(f"{kind} = {usd}" for kind, usd in rates.items())
        lines.append(f"prices.{quoted(model)} = {{ {pairs} }}    # from the agent's config\n")
    return _TABLE.format(name=name, upstream=quoted(upstream)) + ("".join(lines) or _NO_PRICES)


def _route(
    each: Endpoint, root: str, upstreams: Mapping[str, str], way_back: Record
) -> tuple[str, str, str]:
    """Its table and the path after that, or else why it is left alone."""
    if not each.url:
        return "", "", each.why_not
    is_here = bool(root) and addresses.local_port(each.url) == addresses.local_port(root)
    was_ours = way_back.names(each.url)
    if through := _PATH.fullmatch(urlsplit(each.url).path if host(each.url) else ""):
        if through[2] in upstreams and (is_here or (was_ours and each.change)):
            return through[2], through[3] or "", ""
        if is_here or was_ours or through[1] or addresses.is_a_gateway(each.url):
            return "", "", f"it names [models.{through[2]}] of a gateway, and not of this config"
    if why := each.why_not or ("its address is the gateway's" if is_here else _by_proxy(each)):
        return "", "", why
    # The path stays in the agent's own address, since Hermes chooses its API by that.
    # For the same reason, a table that happens to be called `anthropic` will not do.
    same = (n for n, url in upstreams.items() if url == _origin(each.url))
    name = next((n for n in same if n == each.name or n.lower() != "anthropic"), "")
    return name, urlsplit(each.url).path, ""


def _by_proxy(each: Endpoint) -> str:
    """The gateway goes by its environment, which is taken to be this shell's."""
    url, proxies = urlsplit(each.url), urllib.request.getproxies()
    ours = (url.scheme in proxies or "all" in proxies) and not urllib.request.proxy_bypass(
        url.netloc
    )
    if each.by_proxy and not ours:
        return (
            "the agent reaches it through a proxy that the gateway would not use. Export "
            f"{url.scheme.upper()}_PROXY here and for the gateway, and run this again"
        )
    if ours and not each.by_proxy:
        return (
            f"the gateway would reach it through this shell's proxy. Add {url.hostname} to "
            "NO_PROXY here and for the gateway, and run this again"
        )
    return ""


def notes(endpoints: list[Endpoint], found: Plan) -> Iterator[str]:
    if any(each.by_proxy and each.name not in found.unmetered for each in endpoints):
        yield "Its model calls take this shell's proxy, so give the gateway the same variables."


def _origin(url: str) -> str:
    return urlsplit(url)._replace(path="").geturl()


def _name(wanted: str, taken: list[str]) -> str:
    name = re.sub(r"[^\w-]", "-", wanted, flags=re.ASCII)[:20]
    name = name if name[:1].isalpha() else f"m-{name}"
    return next(
        n for n in (name, *(f"{name}-{i}" for i in range(2, len(taken) + 3))) if n not in taken
    )
