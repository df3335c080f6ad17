"""Whether a machine that cannot be reached is down, or the witness is cut off."""

from collections.abc import Mapping

from midwatch.witness.checks.base import Check, NoPath
from midwatch.witness.looking import Seen
from midwatch.witness.results import Doubt, Finding, Result

LOST = "network-lost"  # certainly on our side
NONE_REACHED = "hosts-unreachable"  # on ours, or on all of theirs
_CONTROLS = 3


def cut_off(seen: Seen) -> Result:
    detail = f"the witness's own network may be down ({seen.no_path})"
    return Result(doubts=[Doubt(detail, passing=True)])


class Network:
    """A host is blamed only if another was reached between two failures to reach it."""

    def __init__(self, checks: Mapping[str, Check]) -> None:
        self._hosts = {name: host for name, c in checks.items() if (host := c.footprint().host)}
        self._alone = len(set(self._hosts.values())) < 2
        self._reached: dict[str, float] = {}  # by host: when its latest good run began
        self._failed: dict[str, tuple[float, NoPath]] = {}  # by check: when, and how
        self._blamed: set[str] = set()

    def judge(self, name: str, seen: Seen, began: float, now: float) -> Result:
        host = self._hosts.get(name)
        if seen.no_path is None:
            self._failed.pop(name, None)
            self._blamed.discard(name)
            if host and not seen.result.doubts:
                self._reached[host] = began
            return seen.result
        failed_at, _ = self._failed.get(name, (now, None))
        proved = any(failed_at <= at <= began for h, at in self._reached.items() if h != host)
        if proved or name in self._blamed or (self._alone and not seen.no_path.ours):
            self._failed.pop(name, None)
            self._blamed.add(name)
            return seen.result
        self._failed[name] = (now, seen.no_path)
        return cut_off(seen)

    def in_doubt(self, name: str) -> bool:
        return name in self._failed

    def controls(self, name: str) -> list[str]:
        """Checks of other hosts, to run now in order to tell."""
        own = self._hosts.get(name)
        others = {
            host: check
            for check, host in self._hosts.items()
            if host != own and check not in self._failed and check not in self._blamed
        }
        return list(others.values())[:_CONTROLS]

    def findings(self) -> list[Finding]:
        if not self._failed:
            return []
        names = sorted(self._failed)
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        ours = all(error.ours for _, error in self._failed.values())
        whose = "the witness's network" if ours else "either they or the witness's network"
        return [
            Finding(
                code=LOST if ours else NONE_REACHED,
                subject="other machines",
                detail=f"none could be reached, so {whose} must be down, and {len(names)} check(s) "
                f"could not tell: {', '.join(names[:5])}{more}",
                evidence=str(self._failed[names[0]][1]),
                action="Check those machines; then the witness's network, name server and proxy.",
                confirm_s=45 if ours else 20,
            )
        ]
