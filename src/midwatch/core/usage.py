"""Tokens and money, counted in one way whatever the provider's convention."""

from typing import Literal

from msgspec import Struct

NANO = 10**9  # money is a whole number of billionths of a dollar, so that sums are exact

Period = Literal["day", "month"]
Unit = Literal["usd", "tokens"]


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """No token is in two of the four counts. None is a count that the provider did not give."""

    input: int
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None

    cache_write_1h: int = 0  # the part of `cache_write` that is dearer
    web_searches: int = 0

    @property
    def prompt(self) -> int:
        return self.input + (self.cache_read or 0) + (self.cache_write or 0)

    @property
    def fresh(self) -> int:
        """What this call added to the cache. A provider that counts no writes caches its input."""
        return self.cache_write or self.input


class Tally(Struct, kw_only=True):
    """The sum of some calls. What is unknown of them is counted beside it, and adds nothing."""

    calls: int = 0
    failed: int = 0
    unknown_usage: int = 0
    unknown_price: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    nano: int = 0

    def add(self, other: "Tally") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class Line(Struct, frozen=True):
    day: str  # in UTC, as 2026-12-25
    model: str
    conversation: str
    tally: Tally


def dollars(nano: int) -> str:
    usd = nano / NANO
    if 0 < abs(usd) < 0.0001:
        return f"${usd:.1g}" if abs(usd) < 1e-6 else f"${usd:.6f}"
    return f"${usd:,.2f}" if abs(usd) >= 1 or round(usd, 2) == round(usd, 4) else f"${usd:.4f}"


def amount(number: int, unit: Unit) -> str:
    return dollars(number) if unit == "usd" else f"{number:,} tokens"
