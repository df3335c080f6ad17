"""What has been metered since this process started, for its metrics."""

from collections import defaultdict

from midwatch.core.usage import Tally
from midwatch.store.meter.calls import Ending, Opening

_MOST_SERIES = 200  # a caller may name any model


class Totals:
    def __init__(self) -> None:
        self.by_model: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        self.missed_tokens: defaultdict[str, int] = defaultdict(int)
        self.misses: defaultdict[str, int] = defaultdict(int)

    def add(self, call: Opening, ending: Ending) -> None:
        key, usage = (call.upstream, call.model), ending.usage
        if key not in self.by_model and len(self.by_model) >= _MOST_SERIES:
            key = (call.upstream, "other")
        tally = Tally(
            calls=1,
            failed=ending.outcome != "ok",
            unknown_usage=usage is None or usage.output is None,
            unknown_price=usage is not None and ending.nano is None,
            nano=ending.nano or 0,
        )
        for name in ("input", "cache_read", "cache_write", "output"):
            setattr(tally, name, getattr(usage, name, None) or 0)
        self.by_model[key].add(tally)
        if miss := ending.miss:
            self.misses[miss.cause] += 1
            self.missed_tokens[miss.cause] += miss.tokens
