"""What a gateway's journal shows of its backups that fail."""

from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway import runs
from midwatch.witness.sources.gateway.accounts import Progress

CODES = ("backup-failing",)


def failing(progress: Progress) -> list[Finding]:
    """Of a gateway that is older than schedules. A newer one's backups are runs."""
    return [
        Finding(
            code="backup-failing",
            subject=job,
            detail=runs.BACKUP_FAILS,
            evidence=why,
            action=runs.BACKUP_ACTION,
            since_ms=since,
            confirm_s=runs.BACKUP_CONFIRM_S,
        )
        for job, (since, why) in progress.backups.items()
    ]
