"""Saying what is wrong with a folder's stored state. No byte of it changes."""

import os
from pathlib import Path

from midwatch.core.errors import NotFound
from midwatch.core.paths import is_dir
from midwatch.homes.gateway import DATABASE
from midwatch.upkeep import layouts
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.doctor import files, gateway, openclaw, settings
from midwatch.upkeep.doctor.backups import Backups, command
from midwatch.upkeep.doctor.findings import Examination, Finding
from midwatch.upkeep.doctor.search import Search
from midwatch.upkeep.layouts import Home
from midwatch.upkeep.snapshots.vault import Vault


def examine(vault: Vault, progress: Progress = quietly) -> Examination:
    folder = vault.folder
    if not is_dir(folder):
        way_back = f". Put it back with {command('restore', vault)}" * bool(vault.good())
        raise NotFound(f"there is no folder {shown(folder)}{way_back}")
    homes = layouts.homes_in(folder)
    backups = Backups(vault, homes)
    search = Search(folder, _stores(homes, backups), backups, progress)
    found, databases = [*backups.unfinished(), *search.unreadable], sorted(search.databases)
    for file in databases:
        progress("Checking databases", 1)
        if finding := _examine(file):
            found.append(finding)
    parsers = settings.find(folder, homes)
    found += filter(None, (settings.examine(file, parser) for file, parser in parsers.items()))
    found = [_advised(each, vault, backups) for each in found]
    return Examination(
        findings=[each for each in found if each.code != "unknown"],
        unknown=[each for each in found if each.code == "unknown"],
        notes=[*search.notes, *backups.notes],
        databases=len(databases),
        settings=len(parsers),
    )


def _examine(file: Path) -> Finding | None:
    if gateway.is_store(file):
        return gateway.examine(file)
    return openclaw.examine(file) if openclaw.is_store(file) else files.examine(file)


def _stores(homes: list[Home], backups: Backups) -> set[Path]:
    """Those that ought to be there, whatever is."""
    found = {home.path / DATABASE for home in homes if home.kind == "midwatch"}
    return found.union(*(home.stores() + backups.stores_of(home) for home in homes))


def _advised(finding: Finding, vault: Vault, backups: Backups) -> Finding:
    file, copy = finding.path, backups.latest.get(finding.path)
    if finding.action or finding.code == "unknown":
        return finding
    if finding.code == "settings-invalid":
        older = f" A copy from its latest backup is {shown(copy.file)}." if copy else ""
        return finding._replace(action=f"Correct it by hand; a repair never touches it.{older}")
    if os.path.realpath(file) != str(file):  # which a snapshot of this folder would not cover
        there = command("doctor", Vault(file.resolve().parent))
        return finding._replace(action=f"A link leads to it. Run {there}.", repairable=False)
    if finding.repairable:
        action = f"Save what can be read of it, with {command('doctor', vault, '--repair')}."
        other = f" Or: {backups.way_back(file)}" if copy else ""
        return finding._replace(action=action + other)
    return finding._replace(action=backups.way_back(file))
