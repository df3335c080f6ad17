import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.proofs import world
from tests.proofs.boundaries import Workload
from tests.proofs.mutants import MUTANTS
from tests.proofs.schedules import EVERYTHING, Schedule, explain, simulate

QUICK = range(40)


@pytest.mark.slow
def test_random_faults_break_no_promise_and_every_kind_strikes():
    struck = Counter()
    for seed in range(200):
        record, _, breaches = simulate(seed)
        assert not breaches, explain(seed, breaches)
        struck += record.struck
        if seed not in QUICK and struck.keys() == EVERYTHING:
            break
    assert struck.keys() == EVERYTHING


def test_a_seed_gives_the_same_history_in_another_process():
    seed = next(seed for seed in QUICK if (record := simulate(seed).record).ends > 1)
    assert record.lines != simulate(seed + 1).record.lines
    replayed = subprocess.run(
        [sys.executable, "-m", "benchmarks.simulate", "--replay", str(seed)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replayed.stdout == "\n".join([*record.lines, "No breach\n"])


@pytest.mark.parametrize("safeguard", MUTANTS)
@pytest.mark.slow
def test_the_simulation_fails_without_the(safeguard, monkeypatch):
    mutant = MUTANTS[safeguard]
    mutant.apply(monkeypatch)
    plans = [Workload(), *map(Schedule, range(200))]
    assert any(mutant.rule in dict(world.run(plan).breaches) for plan in plans)
