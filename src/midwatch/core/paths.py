"""What is at a path. Where that cannot be told, as behind a closed folder, these raise OSError.

From Python 3.14, `Path`'s methods of the same names answer False there, as if it were gone.
"""

import errno
import stat
from pathlib import Path

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EBADF, errno.ELOOP)


def exists(path: Path) -> bool:
    return _mode(path) is not None


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path) or 0)


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path) or 0)


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except ValueError:  # no file can have such a name
        return None
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
