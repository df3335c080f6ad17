"""Zstandard, in which OpenClaw keeps the longer events of its transcripts."""

import io
import sys
from typing import IO, cast

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"\x28\xb5\x2f\xfd"
FAULTS = (zstd.ZstdError, EOFError)


def unpacking(blob: bytes) -> IO[bytes]:
    """Reading it raises FAULTS. Read with a limit: a small blob can stand for any amount."""
    return cast(IO[bytes], zstd.ZstdFile(io.BytesIO(blob)))
