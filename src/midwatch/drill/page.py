"""A scorecard as one HTML page that needs no other file, and runs no script."""

from pathlib import Path
from typing import NamedTuple

from midwatch.core.templates import templates_in
from midwatch.drill.results import Event, Outcome, Scorecard, Scored, counts
from midwatch.drill.scenarios import GROUPS, SCENARIOS


class _Lane(NamedTuple):
    label: str
    waits: list[Outcome]
    events: list[Event]


def _lanes(scored: Scored) -> list[_Lane]:
    """The drill's own doings, the target's health signal, and then each chat."""
    events = scored.timeline
    lanes = [
        _Lane(actor, [], [e for e in events if e.actor == actor and e.chat is None])
        for actor in ("drill", "health")
    ]
    for chat in dict.fromkeys(event.chat for event in events if event.chat is not None):
        waits = [outcome for outcome in scored.messages if outcome.chat == chat]
        label = f"chat {chat}" if chat > 0 else "group"
        lanes.append(_Lane(label, waits, [event for event in events if event.chat == chat]))
    return [lane for lane in lanes if lane.events]


def render(card: Scorecard) -> str:
    environment = templates_in(Path(__file__).parent)
    drilled = {scored.name for scored in card.scenarios}
    groups = {
        title: [name for name, each in SCENARIOS.items() if each.group == key and name in drilled]
        for key, title in GROUPS.items()
    }
    return environment.get_template("page.html").render(
        card=card,
        groups={title: names for title, names in groups.items() if names},
        about={name: scenario.about for name, scenario in SCENARIOS.items()},
        counts=counts,
        lanes=_lanes,
    )
