"""Whether a repository holds work that exists nowhere else.

A repository's config can name programs, and an ordinary `git status` runs them and rewrites the
index. Every such way is closed here.
"""

import os
import subprocess
from pathlib import Path

from midwatch.core.paths import exists, is_dir
from midwatch.upkeep.scratch.outcomes import cause
from midwatch.upkeep.scratch.tree import opened, read_small

_TIMEOUT_S = 60
_SETTINGS = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.untrackedCache=false")
_FILTER_OFF = ("clean=", "smudge=", "process=", "required=false")
_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # the same, before git 2.45
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}


class _CannotTell(Exception):
    pass


def why_needed(folder: Path, place: str, is_checkout: bool) -> str | None:
    """`place`, below `folder`, is a checkout (it has a .git) or a repository's own store."""
    path, entry = folder / place, folder / place.partition("/")[0]
    try:
        why = _in_checkout(path, entry) if is_checkout else _in_store(path)
    except OSError as error:
        why = f"could not be inspected: {cause(error)}"
    except _CannotTell as error:
        why = f"could not be inspected: {error}"
    return why and f"git: {place.removesuffix('/.git')} {why}"


def _in_store(store: Path) -> str | None:
    if exists(store / "worktrees") and any((store / "worktrees").iterdir()):
        return "has worktrees registered"
    if _git(store, "for-each-ref", "refs/stash"):
        return "has a stash"
    if _git(store, "rev-list", "--max-count=1", "--all", "--not", "--remotes"):
        return "has unpushed commits"
    return None


def _in_checkout(checkout: Path, entry: Path) -> str | None:
    store = _store_of(checkout)
    if exists(store / "commondir"):
        return "is a linked worktree"
    if not store.is_relative_to(entry):  # a submodule's is inside, and is looked at in its turn
        return "is a checkout of a repository that is kept elsewhere"
    if any(store.glob("sharedindex.*")):
        raise _CannotTell("git cannot read a split index without touching it")
    options = (f"--work-tree={checkout}", *_filters_off(store))
    if any(row[:1] not in b"HM" for row in _git(store, *options, "ls-files", "-vz").split(b"\0")):
        return "has files whose changes git was told to overlook"
    # Looking into a submodule would start another git, with that one's filters on.
    flags = ("--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty", "--no-renames")
    if _git(store, *options, "status", *flags, cwd=checkout):
        return "has uncommitted or untracked changes"
    return None


def _store_of(checkout: Path) -> Path:
    if is_dir(checkout / ".git"):
        return (checkout / ".git").resolve()
    with opened(checkout) as descriptor:
        pointer = read_small(".git", descriptor)
    if not pointer.startswith(b"gitdir: ") or b"\0" in pointer:
        raise _CannotTell("its .git names no repository")
    named = os.fsdecode(pointer.removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    return Path(os.path.realpath(checkout / named))


def _filters_off(store: Path) -> list[str]:
    keys = os.fsdecode(_git(store, "config", "--list", "--name-only", "-z")).split("\0")
    drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    if any("=" in driver for driver in drivers):
        raise _CannotTell("it has a filter that cannot be turned off")
    return [word for driver in drivers for off in _FILTER_OFF for word in ("-c", f"{driver}.{off}")]


def _git(store: Path, *words: str, cwd: Path | None = None) -> bytes:
    if store.stat().st_uid != os.geteuid():  # naming the store skips git's own check of this
        raise _CannotTell("it belongs to another user")
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    try:
        done = subprocess.run(
            ["git", f"--git-dir={store}", *settings, *words],
            cwd=cwd or "/",
            env=_ENVIRONMENT | {"PATH": _absolute_search_path()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except FileNotFoundError as error:
        raise _CannotTell("git is not installed") if error.filename == "git" else error from None
    except subprocess.TimeoutExpired:
        raise _CannotTell(f"git did not answer in {_TIMEOUT_S} s") from None
    if done.returncode or done.stderr:  # for a broken ref or an unreadable folder it only warns
        said = os.fsdecode(done.stderr).strip().partition("\n")[0][:200]
        raise _CannotTell(said or f"git ended with {done.returncode}")
    return done.stdout


def _absolute_search_path() -> str:
    """With "." in it, a file named git in the checkout would be run."""
    return os.pathsep.join(each for each in os.get_exec_path() if Path(each).is_absolute())
