"""A disk that can fill up or fail, underneath the real SQLite."""

import apsw


class FaultyDisk(apsw.VFS):
    def __init__(self):
        self.full = False
        self.sync_fails = False
        self.syncs = 0
        self._real = apsw.vfs_names()[0]
        super().__init__("faulty", self._real, makedefault=True)

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def remove(self):
        self.unregister()
        apsw.set_default_vfs(self._real)


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        self._disk = disk
        super().__init__(disk._real, name, flags)

    def xWrite(self, data, offset):
        if self._disk.full:
            raise apsw.FullError("database or disk is full")
        super().xWrite(data, offset)

    def xSync(self, flags):
        super().xSync(flags)
        self._disk.syncs += 1
        if self._disk.sync_fails:
            raise apsw.IOError("disk I/O error")
