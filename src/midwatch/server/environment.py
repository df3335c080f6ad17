"""The environment that an agent's process gets: ours, without what lets it act as the gateway."""

import os
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple

from midwatch.core.secrets import Secret

_ALWAYS_REMOVED = ("MIDWATCH_TOKEN", "MIDWATCH_APPROVER_KEY", "PGPASSWORD")
_UNMISTAKABLE_CHARS = 16  # a shorter secret might be part of an innocent value by chance


def secrets_in(*settings: Struct) -> list[Secret]:
    return [value for each in settings for value in astuple(each) if isinstance(value, Secret)]


def scrubbed(secrets: Iterable[str]) -> dict[str, str]:
    """Goes by value, so a secret is removed under whatever name it was exported."""
    hidden = set(secrets)
    long = [secret for secret in hidden if len(secret) >= _UNMISTAKABLE_CHARS]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _ALWAYS_REMOVED
        and value.strip() not in hidden
        and not any(secret in value for secret in long)
    }
