"""Writes units and environment files, and never over what a person has written."""

import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Literal

from midwatch.core import limits
from midwatch.core.files import read_bounded, replace_durably
from midwatch.server.units.job import Job

State = Literal["written", "updated", "unchanged", "edited", "taken"]

_STAMP = "Written by `midwatch service`, which leaves it alone once you edit it. {} {}"
_STAMPED = re.compile(rb"(.*\n)[^\n]* (\w{12}) (\w{12})(?: -->)?\n", re.S)
_ENVIRONMENT = """\
# The environment of the Midwatch {process}. Keep it private.
# One NAME='value' a line, with no `export`. It is read at each start.
"""


def write_unit(path: Path, text: str, comment: str, config: Path) -> State:
    """Its last line holds hashes of its config's path and of the rest, by which it is known."""
    whose = _hash(bytes(config))
    data = (text + comment.format(_STAMP.format(whose, _hash(text.encode())))).encode()
    if existed := os.path.lexists(path):
        # A link is a unit that somebody has masked, or keeps elsewhere.
        old = b"" if path.is_symlink() else read_bounded(path, limits.CONFIG_BYTES)
        if old == data:
            return "unchanged"
        if not (found := _STAMPED.fullmatch(old)) or found[3].decode() != _hash(found[1]):
            return "edited"
        if found[2].decode() != whose:
            return "taken"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.chmod(0o644)  # launchd refuses one that a group may write
    replace_durably(draft, path)
    return "updated" if existed else "written"


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]


def prepare_environment(job: Job) -> list[str]:
    """Makes the file, with names only, if there is none. Gives the variables that it lacks."""
    path = job.environment_file
    if not os.path.lexists(path):
        text = _ENVIRONMENT.format(process=job.process)
        text += "".join(f"# {name}=''\n" for name in job.variables)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text.encode())
            if os.geteuid() == 0:  # under sudo it is still for the config's owner to fill in
                owner = job.config.stat()
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
    said = read_bounded(path, limits.CONFIG_BYTES).decode(errors="replace")
    filled = re.findall(r"""(?m)^[ \t]*(\w+)=["']?[^\s"']""", said)
    return [name for name in job.variables if name not in filled]
