"""Hermes's model endpoint. A meter goes in between only where Hermes would act just the same."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from midwatch.core.errors import ConfigError
from midwatch.homes import documents, models
from midwatch.homes.documents import Document, dig, mapping
from midwatch.homes.documents.spans import Key
from midwatch.homes.wiring import Change, Endpoint, first, host, text

_CUSTOM = ("custom", "ollama", "vllm", "llamacpp", "llama.cpp", "llama-cpp")
_DEEPSEEK = "https://api.deepseek.com/v1"
# Hermes's source tests for each of these.
_KNOWN_HOSTS = (
    *("anthropic.com", "claude.com", "openai.com", "chatgpt.com", "openrouter.ai", "x.ai"),
    *("azure.com", "amazonaws.com", "googleapis.com", "githubcopilot.com", "github.ai"),
    *("nousresearch.com", "nvidia.com", "ollama.com", "kimi.com", "moonshot.ai", "moonshot.cn"),
    *("minimax.io", "minimaxi.com", "z.ai", "bigmodel.cn", "qwen.ai", "aliyuncs.com"),
    *("deepseek.com", "mistral.ai", "novita.ai", "opencode.ai", "xiaomimimo.com"),
    *("tencentmaas.com", "routermint.com", "palantirfoundry.com"),
)
_BUILT_IN = {
    "anthropic": "at any address but Anthropic's, Hermes drops thinking blocks and OAuth logins",
    "openrouter": "at any address but OpenRouter's, Hermes turns prompt caching off",
    "auto": "Hermes picks a provider by the keys that it finds",
}
_OTHERWISE = "Hermes has its own rules for this provider's address, login and API"
# Hermes passes over these, and a ${NAME} that is left may be anything.
_PLACEHOLDER = re.compile(
    r"(?i).{0,3}|changeme|your.api.key(_here)?|placeholder|example|dummy|null|none|.*\$\{.*"
)
_SAVED_WITH_THE_MODEL = {"name", "base_url", "api_key", "model", "api_mode"}


def endpoints(config: Document, env: Mapping[str, str], proxy: str) -> list[Endpoint]:
    return [_Model(config, env, proxy).endpoint(), *_side_routes(config.data)]


def _side_routes(data: dict[str, Any]) -> Iterator[Endpoint]:
    why = "it has a provider of its own, and only the main model's address is changed"
    for name in ("fallback_model", "fallback_providers"):
        if data.get(name):
            yield Endpoint(name, why_not=why)
    tasks = {f"auxiliary.{name}": task for name, task in mapping(data, "auxiliary").items()}
    for name, task in (tasks | {"delegation": data.get("delegation")}).items():
        if dig(task, "base_url") or text(dig(task, "provider")) not in ("", "auto", "main"):
            yield Endpoint(name, why_not=why)


class _Model:
    def __init__(self, config: Document, env: Mapping[str, str], proxy: str) -> None:
        self._config, self._env, self._proxy = config, env, proxy
        named = self._value("model", "provider") or self._value("provider")
        self._provider = (named or first(env, "HERMES_INFERENCE_PROVIDER") or "auto").lower()

    def endpoint(self) -> Endpoint:
        provider, key = self._provider, self._key()
        url = self._value(*key) if key else ""
        if provider == "deepseek":
            url = url or first(self._env, "DEEPSEEK_BASE_URL") or _DEEPSEEK
        if not (key and url):
            return Endpoint(provider, why_not=self._why_no_address())
        if why := self._obstacle(key, url):
            return Endpoint(provider, url, why)
        # Hermes works round a fault of Ollama's wherever the address has its name or its port.
        name = "ollama" if re.search("ollama|:11434", url) else "hermes"
        change = partial(Change, self._config.path, "yaml", key)
        return Endpoint(name, url, "", change, models.is_proxied(url, self._proxy, self._env))

    def _key(self) -> Key | None:
        """The setting that decides the address."""
        name, own = self._provider.removeprefix("custom:"), ("model", "base_url")
        for entry in mapping(self._config.data, "providers"):
            keys = (("providers", entry, each) for each in ("api", "url", "base_url"))
            if _plain_name(entry) == name and (
                key := next((k for k in keys if self._value(*k)), None)
            ):
                # Without the prefix, a built-in provider of that name would go first.
                return key if self._provider.startswith("custom") else None
        if any(_plain_name(dig(entry, "name")) == name for entry in self._listed()):
            return None
        if self._provider == "anthropic":  # it passes over any other address
            return own if re.search(r"/anthropic(/v1)?/?$", self._value(*own)) else None
        return own if self._provider in (*_CUSTOM, "auto", "deepseek") else None

    def _why_no_address(self) -> str:
        name = self._provider.removeprefix("custom:")
        if any(_plain_name(dig(entry, "name")) == name for entry in self._listed()):
            return "its address is in the list custom_providers, which this command does not edit"
        if name == self._provider and name in mapping(self._config.data, "providers"):
            return f"it may be a built-in provider. If it is your own, name it as custom:{name}"
        if self._provider in _CUSTOM:
            return "model.base_url is not set"
        return _BUILT_IN.get(self._provider, _OTHERWISE)

    def _obstacle(self, key: Key, url: str) -> str:
        if not models.is_plain(url):
            return models.NOT_PLAIN
        if self._provider == "anthropic":
            return "Hermes would send its side tasks past the meter, and may use an OAuth login"
        overriding = "DEEPSEEK_BASE_URL" if self._provider == "deepseek" else "CUSTOM_BASE_URL"
        if first(self._env, overriding):
            return f"{overriding} is set, and goes before config.yaml"
        if self._provider == "deepseek":  # whose key and rules go by the provider's name
            is_usual = url in (_DEEPSEEK, _DEEPSEEK.removesuffix("/v1"))
            return "" if is_usual and self._value("model", "provider") else _OTHERWISE
        if models.is_under(url, _KNOWN_HOSTS):
            return models.BY_HOST.format(agent="Hermes", host=host(url))
        if not self._has_own_key(key[:-1]) and not re.fullmatch(r"[^.]*|[\d.]+", host(url)):
            setting = ".".join((*key[:-1], "api_key"))
            return f"with no real key in {setting}, Hermes looks for one by the host's name"
        if key[0] == "model" and self._has_more_by_address(url):
            return "Hermes finds more keys or settings by that address, in its list of providers"
        return ""

    def _has_own_key(self, block: Key) -> bool:
        variable = self._value(*block, "key_env") if block[0] == "providers" else ""
        key = first(self._env, variable) or self._value(*block, "api_key")
        return not _PLACEHOLDER.fullmatch(key)

    def _has_more_by_address(self, url: str) -> bool:
        data = self._config.data
        same = [
            mapping(entry)
            for entry in (*self._listed(), *mapping(data, "providers").values())
            if url in (self._expanded(dig(entry, n)) for n in ("base_url", "url", "api"))
        ]
        key = self._value("model", "api_key")
        return bool(same) and (
            any(entry.keys() - _SAVED_WITH_THE_MODEL for entry in same)
            or any(self._expanded(entry.get("api_key")) not in ("", key) for entry in same)
            or self._has_added_keys()
        )

    def _has_added_keys(self) -> bool:
        """With `hermes auth add`."""
        try:
            auth = documents.read(self._config.path.with_name("auth.json"), "json5").data
        except ConfigError:
            return True
        return any(
            text(dig(entry, "source")).startswith("manual")
            for name, pool in mapping(auth, "credential_pool").items()
            if name.startswith("custom:") and isinstance(pool, list)
            for entry in pool
        )

    def _listed(self) -> list[Any]:
        found = self._config.data.get("custom_providers")
        return found if isinstance(found, list) else []

    def _value(self, *key: str) -> str:
        return self._expanded(dig(self._config.data, *key))

    def _expanded(self, value: object) -> str:
        whole = re.sub(r"\$\{([^}]+)\}", lambda m: self._env.get(m[1], m[0]), text(value))
        return whole.rstrip("/")


def _plain_name(name: object) -> str:
    return text(name).lower().replace(" ", "-")
