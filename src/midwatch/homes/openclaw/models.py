"""OpenClaw's model providers. A meter goes in between only where it would act just the same."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from midwatch.core.errors import ConfigError
from midwatch.homes import models
from midwatch.homes.documents import dig, mapping
from midwatch.homes.documents.spans import Key
from midwatch.homes.openclaw.config import Config, Unset
from midwatch.homes.wiring import Endpoint, host, text

_PROVIDERS = ("models", "providers")
_APIS = ("openai-completions", "openai-responses", "anthropic-messages")
_OLLAMA_PORT = 11434
_RATES = {
    "input": "input",
    "output": "output",
    "cacheRead": "cache_read",
    "cacheWrite": "cache_write",
}
_MOST_USD = 1_000_000
# OpenClaw's source and its official plugins test for each of these.
_KNOWN_HOSTS = (
    *("anthropic.com", "openai.com", "chatgpt.com", "openrouter.ai", "x.ai", "grok.com"),
    *("azure.com", "amazonaws.com", "api.aws", "googleapis.com", "githubcopilot.com"),
    *("cloudflare.com", "vercel.sh", "together.ai", "together.xyz", "nvidia.com", "ollama.com"),
    *("kimi.com", "moonshot.ai", "moonshot.cn", "minimax.io", "minimaxi.com", "z.ai"),
    *("bigmodel.cn", "aliyuncs.com", "deepseek.com", "mistral.ai", "groq.com", "cerebras.ai"),
    *("chutes.ai", "deepinfra.com", "gmi-serving.com", "meta.ai", "novita.ai", "opencode.ai"),
    "xiaomimimo.com",
)
_BUILT_IN = "it is built in, and at another address OpenClaw changes its caching, headers or login"


def endpoints(named: Path | None, proxy: str, *, managed_proxy: bool) -> list[Endpoint]:
    try:
        config = Config(named, _concerns_us)
    except ConfigError as error:  # the relay has no need of that part
        return [Endpoint("models", why_not=str(error))]
    names = dict.fromkeys([*_chosen(config.data), *mapping(config.data, *_PROVIDERS)])
    found = [_endpoint(config, name, proxy, managed_proxy) for name in names]
    return found or [Endpoint("the default model", why_not=_BUILT_IN)]


def _concerns_us(key: Key) -> bool:
    return key[:1] in ((), ("models",), ("agents",), ("auth",), ("env",)) and len(key) <= 4


def _chosen(data: dict[str, Any]) -> Iterator[str]:
    """The providers of the models that its agents are set to use."""
    agents = [dig(data, "agents", "defaults"), *mapping(data, "agents", "entries").values()]
    for agent in (*agents, *_items(dig(data, "agents", "list"))):
        model = dig(agent, "model")
        for each in (model, dig(model, "primary"), *_items(dig(model, "fallbacks"))):
            if "/" in text(each):
                yield text(each).partition("/")[0]


def _endpoint(config: Config, name: str, proxy: str, managed_proxy: bool) -> Endpoint:
    key = (*_PROVIDERS, name, "baseUrl")
    try:
        url = config.expand(dig(config.data, *key)).rstrip("/")
    except Unset as error:
        return Endpoint(name, why_not=str(error))
    if not url:
        return Endpoint(name, why_not=_BUILT_IN)
    if managed_proxy:
        return Endpoint(name, url, "OpenClaw's managed proxy may take calls to 127.0.0.1 too")
    if why := _obstacle(config.data, name, url):
        return Endpoint(name, url, why)
    by_proxy = models.is_proxied(url, proxy, config.env)
    prices = dict(_prices(mapping(config.data, *_PROVIDERS, name)))
    return Endpoint(name, url, "", partial(config.change, key), by_proxy, prices)


def _prices(provider: dict[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    """OpenClaw writes 0 for a price that it does not know, and no budget would hold at that."""
    for model in _items(provider.get("models")):
        cost = mapping(model, "cost")
        rates = {
            ours: cost[theirs]
            for theirs, ours in _RATES.items()
            if type(cost.get(theirs)) in (int, float) and 0 < cost[theirs] < _MOST_USD
        }
        is_flat = {"input", "output"} <= set(rates) and not cost.get("tieredPricing")
        if is_flat and (name := text(dig(model, "id"))):
            yield name, rates


def _obstacle(data: dict[str, Any], name: str, url: str) -> str:
    provider = mapping(data, *_PROVIDERS, name)
    listed = _items(provider.get("models"))
    apis = {text(dig(each, "api") or provider.get("api")) for each in listed or [provider]}
    profiles = mapping(data, "auth", "profiles").values()
    logins = [dig(each, "mode") for each in profiles if dig(each, "provider") == name]
    if not models.is_plain(url):
        return models.NOT_PLAIN
    if other := sorted(apis - set(_APIS)):
        return f"the meter cannot count the {other[-1]} API" if other[-1] else "it names no api"
    if models.is_under(url, _KNOWN_HOSTS):
        return models.BY_HOST.format(agent="OpenClaw", host=host(url))
    if urlsplit(url).port == _OLLAMA_PORT and name != "ollama":
        return "OpenClaw knows Ollama by its port, and would no longer set the context's size"
    if any(mode not in (None, "api-key", "api_key") for mode in (provider.get("auth"), *logins)):
        return "it logs in with something other than an API key"
    if own := next((each for each in ("request", "localService") if provider.get(each)), None):
        return f"its {own} settings would apply to the meter in place of the provider"
    if any(dig(each, "baseUrl") for each in listed):
        return "one of its models has a baseUrl of its own"
    if not provider.get("apiKey") and not models.is_loopback(host(url)):
        return "it has no apiKey, and for a local address OpenClaw may make one up"
    return ""


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
