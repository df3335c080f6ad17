"""The `[gate]` table."""

import hmac
import re
import secrets
from hashlib import sha256
from pathlib import Path
from typing import Annotated

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Settings, Text


def _hash(value: object) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", found := config.text(value).lower()):
        raise ValueError("must be the key's hash, and not the key. Run `midwatch approvals key`")
    return found


class Approver(Settings, frozen=True, kw_only=True):
    key_sha256: Annotated[str, _hash] | None = None
    chat: Text | None = None

    def __post_init__(self) -> None:
        if not (self.key_sha256 or self.chat):
            raise ValueError('give `key_sha256`, or a private `chat` such as "telegram:12345"')
        if self.chat and ":-" in self.chat:
            raise ValueError("`chat` is a group, where no answer is taken. Give a private one")


class GateSettings(Settings, frozen=True, kw_only=True):
    policy: Path
    approvers: dict[str, Approver] = field(default_factory=dict)
    approve_within_s: config.Seconds = field(default=3_600, name="approve_within")
    retention_s: Annotated[float, config.duration("32d")] = field(
        default=400 * 86_400, name="retention"
    )

    def __post_init__(self) -> None:
        if self.approve_within_s > 14 * 86_400:
            raise ValueError('approve_within may be at most "14d"')

    def holder_of(self, key: str) -> str | None:
        offered = key_hash(key)
        known = ((name, each.key_sha256 or "") for name, each in self.approvers.items())
        return next((name for name, held in known if hmac.compare_digest(held, offered)), None)


def new_key() -> str:
    return "approver-" + secrets.token_hex(24)


def key_hash(key: str) -> str:
    return sha256(key.strip().encode(errors="replace")).hexdigest()
