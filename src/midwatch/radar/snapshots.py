"""Which snapshot a run is compared with, and which it leaves for the next."""

from datetime import datetime, timedelta

from midwatch.core.errors import Unavailable
from midwatch.radar.cache import Cache
from midwatch.radar.change import Snapshot, snapshot
from midwatch.radar.issues import Data

_NOTE = "snapshots"
_SAME_RUN = timedelta(hours=1)


def earliest(cache: Cache) -> datetime | None:
    """Of those that a run may be compared with."""
    try:
        kept = cache.note(_NOTE, list[Snapshot])
    except Unavailable:  # `exchange` meets the same fault, and the report names it
        return None
    return kept[0].taken_at if kept else None


def exchange(cache: Cache, data: Data) -> Snapshot | None:
    """The last one, for this data's. The same report asked for again shows the same change."""
    # Half a fetch would show the other half as gone, and next time as new.
    if data.is_interrupted or (now := snapshot(data)) is None:
        return None
    kept = cache.note(_NOTE, list[Snapshot]) or []
    if kept and now.taken_at < kept[-1].taken_at:
        return None
    if not kept or now.taken_at - kept[-1].taken_at > _SAME_RUN or _gist(now) != _gist(kept[-1]):
        kept = [*kept[-1:], now]
        cache.write(notes={_NOTE: kept})
    return kept[0] if len(kept) > 1 else None


def _gist(taken: Snapshot) -> set[object]:
    return {(issue.key, issue.labels) for issue in taken.open}
