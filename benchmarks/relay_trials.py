"""The relay's trials: a fault, the settings it needs, and what must come of it.

As a program this is the drill's worker, with these in place of its scenarios.
"""

import json
from functools import partial
from typing import Literal, NamedTuple

from benchmarks import relay_faults as faults
from benchmarks import relay_record as record
from midwatch.drill import target, worker
from midwatch.drill.results import Scored
from midwatch.drill.scenarios import Scenario, Step, stores
from midwatch.drill.stage import Stage

PEERS = HERMES, OPENCLAW = "hermes", "openclaw"
_RERUN, _SOON = "rerun = true", 'answer_within = "30s"'
# For each peer: its config file, a text in it, and by name what a trial may put in its place.
_CONFIGS = {
    HERMES: (
        "config.yaml",
        "platforms:",
        {
            "edits": "streaming: {enabled: true, transport: edit}\nplatforms:",
            "drafts": "streaming: {enabled: true, transport: draft}\nplatforms:",
            "choosy": "telegram: {require_mention: true}\nplatforms:",
        },
    ),
    OPENCLAW: (
        ".openclaw/openclaw.json",
        '"dmPolicy": "open", "allowFrom": ["*"]',
        {
            "edits": '"dmPolicy": "open", "allowFrom": ["*"], "streaming": {"mode": "partial"}',
            "choosy": '"dmPolicy": "pairing", "allowFrom": [{users}]',
        },
    ),
}


class Trial(NamedTuple):
    play: Step
    peers: tuple[str, ...] = PEERS
    # Of every message, behind the relay. "settled" is answered or told.
    expected: Literal["answered", "told", "settled", "half lost"] = "answered"
    agent: str = ""  # one of _CONFIGS
    relay: str = ""  # a line for its [agent] table
    patience: str = ""
    also_bare: bool = True  # it is run without the relay too

    def is_met(self, scored: Scored) -> bool:
        if self.expected == "half lost":  # a known limit. Should it change, so must the docs
            return scored.answered == scored.lost > 0 and not scored.duplicated
        counts = {"answered": scored.answered, "told": scored.told, "settled": scored.sent}
        in_full = counts[self.expected] == scored.sent and not scored.misordered
        return scored.verdict == "pass" and in_full

    def target_file(self, peer: str, *, relayed: bool) -> str:
        base = target.load(name := peer + "+relay" * relayed).target
        lines = [f'extends = "{name}"']
        if self.patience:
            lines.append(f'patience = "{self.patience}"')
        if self.agent:
            file, old, new = _CONFIGS[peer]
            lines.append(f'files."{file}" = {_swapped(base.files[file], old, new[self.agent])}')
        if relayed:
            text = _swapped(base.relay.files["gateway.toml"], "[agent]", f"[agent]\n{self.relay}")
            lines.append(f'relay.files."gateway.toml" = {text}')
        return "\n".join(lines)


def _swapped(text: str, old: str, new: str) -> str:
    assert text.count(old) == 1, f"the built-in target no longer holds {old!r} once"
    return json.dumps(text.replace(old, new))


_hermes = partial(Trial, peers=(HERMES,))
_rerun = partial(_hermes, relay=_RERUN, also_bare=False)
_old_130, _old_190 = (partial(faults.old_turn, age_s=age_s) for age_s in (130, 190))
_kills = partial(Trial, expected="settled", relay=_SOON, patience="200s", also_bare=False)
_silent = partial(Trial, peers=(OPENCLAW,), relay=_SOON, patience="200s")
TRIALS = {
    "healthy": Trial(faults.healthy, agent="choosy", relay=_SOON, also_bare=False),
    "notices": Trial(faults.notices, expected="settled", also_bare=False),
    "ack-then-more": Trial(faults.ack_then_more),
    "turn-130s": _hermes(_old_130, expected="told"),
    "turn-130s-rerun": _rerun(_old_130),
    "turn-190s": _hermes(_old_190, expected="told"),
    "turn-190s-rerun": _rerun(_old_190),
    "turn-3s": _hermes(faults.young_turn),
    "turn-3s-rerun": _rerun(faults.young_turn),
    "queue-then-kill": _hermes(faults.queue_then_kill, expected="half lost"),
    "stream-502": Trial(faults.stream_502, agent="edits"),
    "kill-mid-draft": _hermes(
        partial(faults.kill_mid_stream, preview="sendmessagedraft"), agent="drafts"
    ),
    "kill-mid-edit": _hermes(
        partial(faults.kill_mid_stream, preview="editmessagetext"), agent="edits"
    ),
    "corrupt-page": _silent(faults.corrupt_page, expected="told"),
    "store-emptied": _silent(stores.store_emptied, expected="settled", also_bare=False),
    "relay-kills": _kills(partial(faults.relay_kills, kills=16)),
}


async def _play(trial: Trial, stage: Stage) -> None:
    await trial.play(stage)
    if stage.relay:
        await stage.settle()
        await record.review(stage, stage.target.start[0])


if __name__ == "__main__":
    worker.main({name: Scenario("", partial(_play, each)) for name, each in TRIALS.items()})
