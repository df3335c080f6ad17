"""Upgrades, repairs and restores, by the commands that the target names."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from midwatch.core.paths import is_dir, is_file
from midwatch.drill.stage import Inconclusive, Skip, Stage

_PRECIOUS = ("notes.md", "project/test_results.txt", "tmp/draft.json")


def _state(home: Path) -> set[tuple[Path, int, int]]:
    found = set()
    for path in home.rglob("*"):
        try:
            found.add((path, (info := path.lstat()).st_size, info.st_mtime_ns))
        except FileNotFoundError:
            continue
    return found


async def confined(stage: Stage) -> None:
    if not stage.has_mounts:
        raise Skip("with no namespace here, its command could reach the real service manager")


async def _must_run(stage: Stage, key: str, command: Sequence[str] | None, **more: object) -> int:
    assert command is not None
    stage.history.note("drill", f"runs its {key} command")
    if status := await stage.agent.run(command, **more):
        stage.note(f"Its `{key}` command exited with status {status}.")
    return status


async def _goes_on(stage: Stage, *, remembered: bool) -> None:
    """It must answer again, and still know what it knew."""
    assert stage.first
    await stage.restart()
    await stage.settle([again := stage.ask(stage.first.chat), *stage.ask_several()])
    if not stage.history.answers(again):
        stage.faults.append("it could not answer afterwards")
    elif remembered and stage.first.token not in stage.model.recalled.get(again.token, ()):
        stage.faults.append("a chat's history was gone afterwards")


async def _remembers(stage: Stage) -> bool:
    assert stage.first
    await stage.settle([again := stage.ask(stage.first.chat, counted=False)])
    await stage.pause(2)
    return stage.first.token in stage.model.recalled.get(again.token, ())


async def upgrade_interrupted(stage: Stage) -> None:
    """Its upgrade is killed as soon as it has changed something. It must then run, with its
    history."""
    assert stage.target.upgrade
    remembered = await _remembers(stage)
    await stage.agent.stop()
    before = _state(stage.home)
    upgrade = stage.agent.begin(stage.target.upgrade)
    await stage.history.until(
        lambda: _state(stage.home) != before or upgrade.poll() is not None,
        stage.target.start_within_s,
    )
    if upgrade.poll() is not None:
        raise Inconclusive(f"its upgrade ended, with status {upgrade.returncode}, before the kill")
    stage.agent.pool.end(upgrade)
    stage.history.note("drill", "kills the upgrade", bad=True)
    await _goes_on(stage, remembered=remembered)


async def repair_keeps_files(stage: Stage) -> None:
    """Its repair command runs on a healthy home, and must harm neither history nor a user's
    files."""
    remembered = await _remembers(stage)
    await stage.agent.stop()
    folders = {stage.home / "workspace", *filter(is_dir, stage.home.glob("*/workspace"))}
    wanted = [folder / name for folder in sorted(folders) for name in _PRECIOUS]
    if not (files := [file for file in wanted if stage.plant(file, file.name)]):
        raise Skip("its workspace is a link out of the throwaway home")
    await _must_run(stage, "repair", stage.target.repair)
    for file in files:
        if not is_file(file) or file.read_bytes() != file.name.encode():
            stage.faults.append(f"its repair removed or changed {file.relative_to(stage.home)}")
    await _goes_on(stage, remembered=remembered)


async def restore(stage: Stage) -> None:
    """It is backed up while it runs, its home is lost, and the backup is restored. It must then
    run, with its history."""
    remembered, backup = await _remembers(stage), stage.scratch / "backup"
    if await _must_run(stage, "backup", stage.target.backup, backup=backup):
        raise Inconclusive("its `backup` command failed, and said so")
    await stage.agent.stop()
    shutil.rmtree(stage.home)
    stage.home.mkdir(mode=0o700)
    stage.furnish()
    stage.history.note("drill", "removes its home", bad=True)
    if await _must_run(stage, "restore", stage.target.restore, backup=backup):
        stage.faults.append("its backup could not be restored")
    await _goes_on(stage, remembered=remembered)
