"""What this machine shows of hosts, disks, users and processes. None is "could not tell"."""

import asyncio
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from midwatch.core.threads import in_thread
from midwatch.witness.checks.web import remote_host
from midwatch.witness.roles.scene import HERE, Marks

_RESOLVE_WITHIN_S = 3
# What these start has a unit of its own; and that they may all fail is the host's line.
_MANAGERS = ("systemd", "launchd", "init")
_CONTAINER_SIGNS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_BRIDGED = [ipaddress.ip_network(net) for net in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]


class Hosts:
    """Tells whether two names are one host. It asks the resolver, and connects to nothing."""

    def __init__(self, addresses: Mapping[str, set[str]]) -> None:
        self._addresses = addresses
        self._own = {each.address for card in psutil.net_if_addrs().values() for each in card}
        self._contained = any(map(os.path.exists, _CONTAINER_SIGNS))

    def place(self, name: str | None) -> tuple[Marks, bool]:
        """Its marks, and whether they are enough to tell it from every other host."""
        if name is None or not remote_host(name := _plain(name)):
            return HERE, True
        addresses = self._addresses.get(name, set())
        local = any(address in self._own or not remote_host(address) for address in addresses)
        if local or name == socket.gethostname().casefold():
            return HERE, True
        # From inside a container, the machine beneath and its other containers look remote.
        next_door = self._contained and any(
            ipaddress.ip_address(address) in net for address in addresses for net in _BRIDGED
        )
        marks = {name: name} | dict.fromkeys(sorted(addresses), name)
        return marks, bool(addresses) and not next_door


async def resolve(names: Iterable[str | None]) -> Hosts:
    found: dict[str, set[str]] = {}

    async def look_up(name: str) -> None:
        with suppress(OSError, UnicodeError):  # too slow, or no such name: the host is unknown
            async with asyncio.timeout(_RESOLVE_WITHIN_S):
                answers = await in_thread(socket.getaddrinfo, name, None)
            found[name] = {str(answer[4][0]) for answer in answers}

    await asyncio.gather(*map(look_up, {_plain(name) for name in names if name}))
    return Hosts(found)


def _plain(name: str) -> str:
    return name.strip("[]").casefold()


def _nearest(path: Path) -> tuple[Path, os.stat_result]:
    """What does not exist yet will be made in the nearest folder that does."""
    path = Path(os.path.realpath(path))
    while True:
        try:
            return path, path.stat()
        except (FileNotFoundError, NotADirectoryError):
            if path == path.parent:
                raise
            path = path.parent


def disk(path: Path) -> Marks:
    """Raises OSError."""
    path, info = _nearest(path)
    mount = next(folder for folder in (path, *path.parents) if os.path.ismount(folder))
    return {f"device {info.st_dev}": f"the file system at {mount}"}


def owner(path: Path) -> Marks:
    """One user's processes can read each other's secrets, and rewrite each other's records."""
    if os.name != "posix":
        return {}
    import pwd

    uid = _nearest(path)[1].st_uid
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = str(uid)
    return {f"uid {uid}": f"the OS user {name}"}


def process(pid: int | None) -> Marks | None:
    """The process, its parent and its unit: if any of them is ended, so may it be."""
    if pid is None:
        return None
    try:
        itself = psutil.Process(pid)
        parent = itself.parent()
        family = [itself, *([parent] if parent and parent.name() not in _MANAGERS else [])]
        marks = {f"pid {each.pid}": f"pid {each.pid} ({each.name()})" for each in family}
    except psutil.Error:
        return None
    with suppress(OSError):  # only Linux has it
        marks |= unit(Path(f"/proc/{pid}/cgroup").read_text("utf-8", "replace"))
    return marks


def unit(cgroups: str) -> Marks:
    """The innermost: all of a user's services are inside user@UID.service."""
    found = re.search(r"^\d+:(?:name=systemd)?:(/.*\.(?:service|scope))(?:/.*)?$", cgroups, re.M)
    return {found[1]: f"the unit {found[1].rpartition('/')[2]}"} if found else {}
