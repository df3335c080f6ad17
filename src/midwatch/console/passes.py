"""Who is logged in. A pass is signed with its role's token, and nothing about it is stored.

So it outlasts a restart, works on every node, and ends when that token is changed.
"""

import hmac
import secrets
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from midwatch.core.requests import is_same

Role = Literal["operator", "read"]
Use = Literal["link", "session"]

ROLES: tuple[Role, ...] = get_args(Role)
LASTS_S: Mapping[Use, int] = {"link": 3_600, "session": 30 * 86_400}


class Pass(NamedTuple):
    role: Role
    csrf: str  # which its forms must carry


def issue(use: Use, role: Role, token: str, now_ms: int) -> str:
    body = f"{role}.{now_ms // 1000 + LASTS_S[use]}.{secrets.token_hex(8)}"
    return f"{body}.{signature(token, use, body)}"


def check(use: Use, offered: str, tokens: Mapping[Role, str], now_ms: int) -> Pass | None:
    body, _, signed = offered.rpartition(".")
    for role, token in tokens.items():
        if body.startswith(f"{role}.") and is_same(signed, signature(token, use, body)):
            is_current = now_ms // 1000 < int(body.split(".")[1])
            return Pass(role, signature(token, "csrf", body)) if is_current else None
    return None


def link(url: str, role: Role, token: str, now_ms: int) -> str:
    return f"{url}/login?pass={issue('link', role, token, now_ms)}"


def signature(key: str, use: str, text: str) -> str:
    message = f"midwatch console {use}\n{text}".encode(errors="replace")
    return hmac.new(key.encode(), message, "sha256").hexdigest()[:32]
