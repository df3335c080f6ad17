"""Counts the syncs of every process that has the shim, PostgreSQL's too, at no cost to speak of."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.report import NOT_MEASURED


def build(folder: Path) -> dict[str, str]:
    """The environment that loads the shim. It is empty where there is no C compiler."""
    if not shutil.which("cc"):
        return {}
    shim, counter = folder / "count_syncs.so", folder / "syncs"
    source = Path(__file__).with_name("count_syncs.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", shim, source], check=True)
    counter.write_bytes(bytes(8))
    if os.geteuid() == 0:  # PostgreSQL then runs as nobody
        folder.chmod(0o711)
        for file in (shim, counter):
            shutil.chown(file, "nobody")
    return {"LD_PRELOAD": str(shim), "SYNC_COUNTER": str(counter)}


def so_far() -> float:
    if counter := os.environ.get("SYNC_COUNTER"):
        return int.from_bytes(Path(counter).read_bytes(), sys.byteorder)
    return NOT_MEASURED
