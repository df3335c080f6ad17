"""Whether a call paid again for what its parent had cached. The provider's counts decide that;
the two prompts only say why."""

from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.core.usage import Usage
from midwatch.meter import changes
from midwatch.meter.linking import Parent
from midwatch.meter.prices import Tariff
from midwatch.meter.prompts import Prompt, Request
from midwatch.store.meter.calls import Miss

_STEP_TOKENS = 128  # a cache that needs no markers holds whole steps of up to this size
_LEAST_HOSTED_TOKENS = 1_024  # and a provider's holds no prompt that is shorter than this
_USUAL_LIFETIME_S = 300
_LOOKBACK_BLOCKS = 20


def find(
    parent: Parent | None, request: Request, usage: Usage, at: int, tariff: Tariff | None
) -> Miss | None:
    if parent is None:
        new = Miss("new", "new", "a new conversation", usage.cache_write or 0)
        return new if new.tokens else None
    if (before := parent.call.usage) is None:
        return None
    if not (_speaks_of_a_cache(usage) or before.cache_read):
        return None  # this server does not say. Some that do leave out a count of 0
    hosted = bool(tariff and tariff.is_hosted)
    caches = any(each.cache_read or each.cache_write for each in (before, usage))
    if not caches and hosted and before.prompt < _LEAST_HOSTED_TOKENS:
        return None
    is_exact = bool(usage.cache_write) or _counts_writes(before, parent.prompt, tariff)
    if not (tokens := _lost(before, usage, is_exact=is_exact)):
        return None
    idle_s = (at - parent.call.at) / 1000
    why = _why(parent.prompt, request, idle_s)
    if why.kind == "evicted" and not _speaks_of_a_cache(usage):
        return None
    if why.cause == "expired" and not caches and not (hosted and why.kind == "expired"):
        return None  # for all we know, it caches nothing
    return replace(why, tokens=tokens)


def added(usage: Usage, prompt: Prompt, tariff: Tariff | None) -> int:
    """To the cache. A provider that counts no writes caches all of its input."""
    if _counts_writes(usage, prompt, tariff):
        return usage.cache_write or 0
    return usage.input if _speaks_of_a_cache(usage) else 0


def _speaks_of_a_cache(usage: Usage) -> bool:
    return usage.cache_read is not None or usage.cache_write is not None


def _counts_writes(usage: Usage, prompt: Prompt, tariff: Tariff | None) -> bool:
    """Some always say 0. Others mean it: what follows the last marker is never cached."""
    if usage.cache_write != 0:
        return usage.cache_write is not None
    stops_short = max(prompt.markers, default=prompt.length) < prompt.length
    return bool((usage.cache_read and stops_short) or (tariff and tariff.charges_for_writes))


def _lost(before: Usage, now: Usage, *, is_exact: bool) -> int:
    """Where writes are counted, the cache is known to the token."""
    read = now.cache_read or 0
    if is_exact:
        held = (before.cache_read or 0) + (before.cache_write or 0)
        return max(min(held - read, now.fresh), 0)
    lost = min(before.prompt - read, now.input)
    return lost if lost > _STEP_TOKENS else 0


def _why(old: Prompt, request: Request, idle_s: float) -> Miss:
    """Past a lifetime that is known, the prefix was gone whatever else changed."""
    new = request.prompt
    change = changes.first(old, new, whole=request.follows is None)
    if idle_s > (old.lifetime_s or _USUAL_LIFETIME_S) and (old.lifetime_s or change is None):
        lifetime = f" of {spoken(old.lifetime_s)}" if old.lifetime_s else ""
        return Miss("expired", "expired", f"idle for longer than the cache's lifetime{lifetime}")
    early = Miss("expired", "evicted", "nothing had changed, and the provider had let it go early")
    return change or (None if request.follows else _marker(old, new)) or early


def _marker(old: Prompt, new: Prompt) -> Miss | None:
    if not old.markers:
        return None
    reached = max(old.markers)
    beyond = [marker - reached for marker in new.markers if marker >= reached]
    if not beyond:
        return Miss("marker", "marker", "the last cache marker was moved back, or removed")
    if min(beyond) >= _LOOKBACK_BLOCKS:
        return Miss("marker", "marker", f"no marker within {_LOOKBACK_BLOCKS} blocks of the last")
    return None
