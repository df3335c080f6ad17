"""Which snapshots go. One gives way only to a newer one of its own sort."""

from midwatch.upkeep.snapshots.manifest import Snapshot
from midwatch.upkeep.snapshots.vault import Vault

KEEP = 7


def thin_out(vault: Vault, newest: Snapshot, keep: int = KEEP) -> None:
    """Call it once the work that `newest` was taken for is over."""
    if vault.unfinished():  # which may need any of them
        return
    sort = (newest.reason, bool(newest.damaged))
    alike = [each for each in vault.snapshots() if (each.reason, bool(each.damaged)) == sort]
    spared = [each for each in alike if vault.is_spared(each)][-KEEP:]
    for snapshot in alike[:-keep]:
        if snapshot not in spared:
            vault.remove(snapshot, f"{keep} newer ones of its sort are kept")
