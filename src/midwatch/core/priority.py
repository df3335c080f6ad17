"""Making a background process give way to everything else."""

import os
from contextlib import suppress
from pathlib import Path


def stand_back(pid: int) -> None:
    """As far as this system allows; it is a courtesy. 0 is this process."""
    with suppress(AttributeError, OSError):
        os.setpriority(os.PRIO_PROCESS, pid, 19)
    with suppress(AttributeError, OSError):  # Linux: whatever wakes takes the core at once
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
    # Linux may share the processor out by session first, and only then go by the two above.
    with suppress(AttributeError, OSError):
        if os.getsid(pid) == (pid or os.getpid()):
            Path(f"/proc/{pid or 'self'}/autogroup").write_text("19")
