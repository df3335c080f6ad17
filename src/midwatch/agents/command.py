"""Runs a program for one turn. It runs under a worker, which ends it if the gateway dies."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from midwatch.core import limits
from midwatch.core.errors import AgentDown, TurnFailed
from midwatch.core.types import Attachment, Reply, Turn

_TRY_LATER = 75  # EX_TEMPFAIL
_OUTPUT_BYTES = 4 * limits.REPLY_CHARS
_ERROR_TAIL_BYTES = 600
_MEASURE_EVERY_S = 0.02


def run_command(command: Sequence[str], scratch: Path, turn: Turn) -> Reply:
    prefix = f"tmp{turn.message_id}-"
    with tempfile.TemporaryDirectory(None, prefix, scratch, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (outbox := folder / "outbox").mkdir()
        (folder / "text").write_bytes(turn.text.encode())
        (folder / "turn.json").write_bytes(_describe(turn, folder))
        environment = os.environ | {
            "MIDWATCH_ATTEMPT": str(turn.attempt),
            "MIDWATCH_TURN": str(folder / "turn.json"),
            "MIDWATCH_OUTBOX": str(outbox),
        }
        output = _run(command, environment, folder)
        files = [Attachment.from_path(path) for path in sorted(outbox.iterdir())]
        return Reply(output.decode("utf-8-sig", "replace").rstrip(), files)


def _describe(turn: Turn, folder: Path) -> bytes:
    attachments = []
    for number, file in enumerate(turn.attachments):
        # The sender chose the name, so only a harmless suffix of it reaches the file system.
        suffix = Path(file.name).suffix
        path = folder / f"{number}{suffix if suffix[1:].isalnum() and len(suffix) < 12 else ''}"
        path.write_bytes(file.data)
        attachments.append({"name": file.name, "media_type": file.media_type, "path": str(path)})
    history = [{"text": past.text, "reply": past.reply} for past in turn.history]
    fields = msgspec.structs.asdict(turn) | {"attachments": attachments, "history": history}
    return msgspec.json.encode(fields)


def _run(command: Sequence[str], environment: dict[str, str], folder: Path) -> bytes:
    """Output goes to files: a pipe would stay open for as long as anything that it left running."""
    with (
        (folder / "text").open("rb") as text,
        (folder / "output").open("a+b") as output,
        (folder / "errors").open("a+b") as errors,
    ):
        try:
            process = subprocess.Popen(
                command, stdin=text, stdout=output, stderr=errors, env=environment
            )
        except OSError as error:
            raise AgentDown(f"{command[0]} cannot be started: {_why(command, error)}") from None
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_MEASURE_EVERY_S)
            if os.fstat(output.fileno()).st_size > _OUTPUT_BYTES:
                process.kill()
                process.wait()
                raise TurnFailed(f"{command[0]} wrote more than {_OUTPUT_BYTES:,} bytes")
            if process.returncode is not None:
                break
            if os.fstat(errors.fileno()).st_size > _OUTPUT_BYTES:
                errors.truncate(0)  # only its end is of use
        errors.seek(max(errors.seek(0, os.SEEK_END) - _ERROR_TAIL_BYTES, 0))
        cut = errors.tell() > 0  # perhaps through a secret, which would then not be recognised
        said = errors.read(_ERROR_TAIL_BYTES).decode(errors="replace")
        said = (re.sub(r"^\S*", "...", said) if cut else said).strip()
        output.seek(0)
        reply = output.read(_OUTPUT_BYTES)
    if said:
        print(said)  # the gateway logs a worker's output
    if (status := process.returncode) == 0:
        return reply
    ended = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    failure = AgentDown if status == _TRY_LATER else TurnFailed
    raise failure(f"{command[0]} {ended}" + (f": {said}" if said else ""))


def _why(command: Sequence[str], error: OSError) -> str:
    """A script whose #! line ends in CR names a program that does not exist."""
    if error.errno in (errno.ENOENT, errno.ENOEXEC) and shutil.which(command[0]):
        return "its first line must be #! and a program that exists, in UTF-8 with Unix line ends"
    return error.strerror or str(error)
