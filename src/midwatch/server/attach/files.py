"""Writing to files that are somebody else's."""

import hashlib
import itertools
import json
import os
import stat
import tempfile
from pathlib import Path

from midwatch.core.files import replace_durably
from midwatch.core.limits import storable
from midwatch.core.paths import exists, is_file
from midwatch.homes import documents
from midwatch.homes.documents import Document, Unsafe


def digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()


def quoted(value: str) -> str:
    """As a text in one of our own configs."""
    text = json.dumps(storable(value).replace("${", "$${"), ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def check_writable(path: Path) -> None:
    """A rename would get past a read-only file, which somebody made so on purpose."""
    real = path.resolve()
    if exists(real) and not real.stat().st_mode & stat.S_IWUSR:
        raise Unsafe(f"{path} is read-only")
    if not os.access(real.parent, os.W_OK):
        raise Unsafe(f"{real.parent} cannot be written by this user")


def keep_copy(document: Document) -> Path:
    """Beside the link and not its target, which may be in a repository. It may hold tokens."""
    path = document.path
    for number in itertools.count(1):
        copy = path.with_name(f"{path.name}.before-midwatch" + f".{number}" * (number > 1))
        if not os.path.lexists(copy):
            _write(copy, document.raw, 0o600, like=path)
        if is_file(copy) and copy.read_bytes() == document.raw:
            break
    return copy


def replace(old: Document, raw: bytes) -> None:
    """In one step, since OpenClaw reloads its config the moment that it changes."""
    real = old.path.resolve()
    if documents.read(old.path, old.format).raw != old.raw:
        raise Unsafe(f"{old.path} was changed by something else just now")
    _write(real, raw, stat.S_IMODE(real.stat().st_mode) if exists(real) else 0o600, like=real)
    if real.read_bytes() != raw:
        raise Unsafe(f"{old.path} does not hold what was just written to it")


def _write(path: Path, raw: bytes, mode: int, *, like: Path) -> None:
    owner = (like if exists(like) else like.parent).stat()
    handle, name = tempfile.mkstemp(prefix=".midwatch-", dir=path.parent)
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            made = os.fstat(handle)
            if (made.st_uid, made.st_gid) != (owner.st_uid, owner.st_gid):  # as under sudo
                os.fchown(handle, owner.st_uid, owner.st_gid)
            draft.chmod(mode)
            file.write(raw)
            file.flush()
            os.fsync(handle)
        replace_durably(draft, path)
    except OSError as error:
        raise Unsafe(f"{path} cannot be written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
