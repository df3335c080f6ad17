"""A live stack: the operator's commands, and a note of what is stopped that outlasts the drill."""

import asyncio
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

import msgspec
import psutil
from filelock import FileLock, Timeout

from midwatch.core.config import Table
from midwatch.core.errors import ConfigError, Conflict
from midwatch.core.files import write_private
from midwatch.core.paths import exists
from midwatch.core.secrets import excerpt, redact
from midwatch.core.toml import read_toml
from midwatch.drill import processes
from midwatch.drill.radius.file import File
from midwatch.drill.radius.results import Inconclusive, Role
from midwatch.drill.radius.stack import NotRestored
from midwatch.drill.radius.status import View
from midwatch.drill.radius.watch import Sight, Watch

COMMAND_WITHIN_S = 120
_SAID_BYTES = 300


class Live:
    def __init__(self, path: Path) -> None:
        """It only reads."""
        if not exists(path):
            raise ConfigError(f"{path} does not exist. For a throwaway stack, name no file.")
        self.path = path.resolve()
        self._table = Table(read_toml(path), path)
        file = self._table.parse(File)
        self._switches = file.switches()
        self._note = self.path.with_name(f"{self.path.name}.stopped")
        self.roles: Sequence[Role] = list(self._switches)
        self.checks: Mapping[Role, str] = file.checks()
        self.witness = View(file.witness.url, file.witness.token)
        self.outside = View(file.outside.url, file.outside.token) if file.outside else None
        self._stopped = self._read_note()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """A second drill would take this one's note for a dead one's."""
        lock = FileLock(f"{self.path}.lock", fallback_to_soft=False, preserve_lock_file=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise Conflict(f"another drill is running from {self.path}") from None
        try:
            self._stopped = self._read_note()
            yield
        finally:
            lock.release()

    def stopped(self) -> list[Role]:
        return list(self._stopped)

    async def stop(self, role: Role) -> None:
        switch = self._switches[role]
        program = switch.start[0]
        if not shutil.which(self.path.parent / program if os.sep in program else program):
            raise Inconclusive(f"the {role} was not stopped: {program} is not there to start it")
        try:
            self._write_note([*self._stopped, role])
        except OSError as error:
            raise Inconclusive(f"the {role} was not stopped: no note was kept: {error}") from None
        if failure := await _perform(switch.stop, self.path.parent):
            raise Inconclusive(f"the {role}'s stop command {failure}")

    async def start(self, role: Role) -> None:
        if failure := await _perform(self._switches[role].start, self.path.parent):
            raise NotRestored(f"its start command {failure}")
        try:
            self._write_note([each for each in self._stopped if each != role])
        except OSError as error:
            raise NotRestored(f"it was started, but that could not be noted: {error}") from None

    async def see(self, watch: Watch, view: View) -> Sight:
        return watch.see(await view.read())

    def remedy(self, role: Role) -> str:
        folder = shlex.quote(str(self.path.parent))
        return f"To start the {role}, run: cd {folder} && {self.written(role, 'start')}"

    def written(self, role: Role, key: Literal["stop", "start"]) -> str:
        """As in the file, so that what the environment holds is not shown."""
        command = self._table.values[role][key]
        return redact(command if isinstance(command, str) else shlex.join(command))

    def _read_note(self) -> list[Role]:
        """It holds no commands, so that a start command that failed can be mended in the file."""
        by_hand = "See that every role is running, and then delete that file"
        try:
            roles = msgspec.json.decode(self._note.read_bytes(), type=list[Role])
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise ConfigError(f"{self._note} cannot be read ({error}). {by_hand}") from None
        for role in roles:
            if role not in self._switches:
                said = f"says that the {role} IS STILL STOPPED, and it has no start command"
                raise ConfigError(f"{self._note} {said}. {by_hand}")
        return roles

    def _write_note(self, roles: list[Role]) -> None:
        if roles:
            write_private(self._note, msgspec.json.encode(roles) + b"\n")
        else:
            self._note.unlink(missing_ok=True)
        self._stopped = roles


async def _perform(command: Sequence[str], folder: Path) -> str | None:
    """Gives what went wrong, if anything did."""
    try:
        return await asyncio.to_thread(_wait_for, command, folder)
    except OSError as error:
        return f"could not be run ({excerpt(str(error))})"


def _wait_for(command: Sequence[str], folder: Path) -> str | None:
    # A pipe would be held open by whatever the command leaves running. In a session of its own,
    # neither it nor the role that it starts is hit by a Ctrl-C.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            if (status := process.wait(COMMAND_WITHIN_S)) == 0:
                return None
        except subprocess.TimeoutExpired:
            return _end(process)
        output.seek(0)
        said = excerpt(output.read(64 * 1024), 64 * 1024)[-_SAID_BYTES:]
    return f"exited with status {status}" + (f" ({said})" if said else "")


def _end(process: "subprocess.Popen[bytes]") -> str:
    late = f"did not finish within {COMMAND_WITHIN_S} s"
    try:
        root = psutil.Process(process.pid)
        processes.kill([root, *processes.descendants(root)])
    except psutil.AccessDenied:  # as under sudo
        process.kill()
        late += ", and a part of it could not be ended"
    process.wait()
    return late
