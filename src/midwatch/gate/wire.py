"""What a caller and the gate say to each other."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

ARGS_BYTES = 1024 * 1024
RESULT_BYTES = 4 * 1024 * 1024  # a larger one is reported as `omitted`
META_BYTES = 32_768


class Attempt(Struct, frozen=True, forbid_unknown_fields=True):
    message: str
    attempt: int


class Ask(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    tool: str
    args: dict[str, Any] = {}
    conversation: str | None = None
    message: str | None = None
    attempt: int | None = None  # at that message
    during: Attempt | None = None  # it is refused once that has ended, but is not that turn's call
    text: str | None = None
    together: int | None = None
    user_text: str | None = None
    context: dict[str, Any] = {}


class Answer(Struct, frozen=True, kw_only=True):
    id: str
    verdict: Literal["allow", "deny", "hold", "repeat"]
    rule: str
    reason: str  # for the model
    idempotency_key: str | None = None
    approval: str | None = None
    result: Any = None  # of a repeat
    meta: dict[str, Any] | UnsetType = UNSET  # what was reported with that


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Just one of the first four."""

    result: Any | UnsetType = UNSET
    error: str | None = None  # it failed, and had no effect
    unknown: str | None = None  # it broke off, and may have had one
    omitted: bool = False  # it worked, and its result is too large to send
    meta: dict[str, Any] | None = None  # no check or rule sees it; a repeat gets it back


class Checked(Struct, frozen=True):
    state: Literal["running", "ok", "failed", "unknown"]
    error: str | None = None  # to give to the model, in place of the result
