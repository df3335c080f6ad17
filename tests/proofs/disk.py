"""A disk underneath the real SQLite, which knows what has been synced and what only written.

The real files stand for the kernel's cache. A death copies them to a new folder, whole after a
kill and as the drive had them after a power loss; whatever the dead gateway does next is lost.
"""

from dataclasses import dataclass, field
from pathlib import Path

import apsw

SECTOR = 512


@dataclass
class _Drive:
    """One file. A change is (offset, data), where no data means a truncation."""

    synced: bytearray
    unsynced: list = field(default_factory=list)

    def sync(self):
        for change in self.unsynced:
            _apply(self.synced, *change)
        self.unsynced = []


def _apply(content, offset, data):
    content.extend(bytes(max(offset - len(content), 0)))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


class Disk(apsw.VFS):
    """`at(boundary)` names the fault that strikes there, if any."""

    def __init__(self, folder, at, strike, random):
        self.folder = folder
        self.at = at
        self._strike = strike
        self._random = random
        self._drives = {}
        self.real = apsw.vfs_names()[0]
        super().__init__("simulated", self.real, makedefault=True)

    def remove(self):
        self.unregister()
        apsw.set_default_vfs(self.real)

    def xOpen(self, name, flags):
        path = name.filename() if isinstance(name, apsw.URIFilename) else name
        file = _File(self, name, flags)
        if path and Path(path).parent == self.folder:
            path = Path(path)
            file.drive, file.folder = self._drive(path, file.xFileSize()), self.folder
        return file

    def _drive(self, path, size):
        if path.name not in self._drives:
            self._drives[path.name] = _Drive(bytearray(path.read_bytes()))
        drive = self._drives[path.name]
        if not size:  # a new file by an old name
            drive.synced, drive.unsynced = bytearray(), []
        return drive

    def die(self, folder, *, power_lost):
        """Go on in `folder`, with what the next gateway would find."""
        folder.mkdir()
        for path in sorted(self.folder.iterdir()):
            drive = self._drives.get(path.name) if power_lost else None
            (folder / path.name).write_bytes(self._wreck(drive) if drive else path.read_bytes())
        self.folder = folder
        if power_lost:
            self._drives = {}

    def _wreck(self, drive):
        content, random = bytearray(drive.synced), self._random
        changes, kept = list(drive.unsynced), random.choice([0, 0.5, 0.9, 1])
        fates = set()
        if len(changes) > 1 and random.random() < 0.5:
            random.shuffle(changes)
            fates.add("reordered")
        for offset, data in changes:
            if random.random() < kept:
                _apply(content, offset, data)
            elif data and len(data) > SECTOR and random.random() < 0.5:
                fates.add("torn")
                cut = random.randrange(1, len(data) // SECTOR + 1) * SECTOR - offset % SECTOR
                _apply(content, *random.choice([(offset, data[:cut]), (offset + cut, data[cut:])]))
            else:
                fates.add("dropped")
        for fate in sorted(fates):
            self._strike(f"unsynced writes {fate}")
        return content


class _File(apsw.VFSFile):
    folder = None

    def __init__(self, disk, name, flags):
        self._disk = disk
        super().__init__(disk.real, name, flags)

    @property
    def _live(self):
        return self.folder is self._disk.folder

    def _at(self, boundary):
        return self._live and self._disk.at(boundary)

    def xRead(self, amount, offset):
        if self._at("read"):
            raise apsw.IOError("disk I/O error")
        return super().xRead(amount, offset)

    def xWrite(self, data, offset):
        if fault := self._at("write"):
            raise apsw.FullError("disk is full") if fault == "disk full" else apsw.IOError(fault)
        super().xWrite(data, offset)
        if self._live:
            self.drive.unsynced.append((offset, bytes(data)))

    def xTruncate(self, size):
        super().xTruncate(size)
        if self._live:
            self.drive.unsynced.append((size, None))

    def xSync(self, flags):
        fault = self._at("sync")
        if fault == "sync error, writes forgotten":  # Linux marks them clean, and goes on serving
            self.drive.unsynced = []
        elif self._live:
            self.drive.sync()
        if fault:
            raise apsw.IOError("disk I/O error")
