"""`drill`."""

from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from midwatch.cli.output import Json, Repeated, print_json, print_table, say, tell
from midwatch.cli.radius import radius
from midwatch.cli.saving import check_targets, save
from midwatch.core.errors import InvalidInput

if TYPE_CHECKING:
    from midwatch.drill.results import Scorecard, Scored

_LOG_LINES = 15

app = App(name="drill")
app.command(radius)


@app.default
def drill(
    *targets: str,
    only: Repeated = (),
    seed: int = 0,
    baseline: Path | None = None,
    html: Path | None = None,
    junit: Path | None = None,
    json: Json = False,
) -> int:
    """Break an agent on purpose, and score what its users would have seen.

    It runs in a throwaway home, against a fake Telegram and a fake model.

    Parameters
    ----------
    targets
        midwatch, hermes, openclaw, hermes+relay, openclaw+relay, or a file.
        Several are shown side by side.
    only
        A scenario, or a group: messages, state, time or upkeep. May be given more than once.
    seed
        Decides the messages, and the moments of the faults.
    baseline
        An earlier drill's --json. Only what has become worse since then is a failure.
    html
        Write a page with a timeline of each scenario.
    junit
        Write JUnit XML.

    Examples
    --------
    midwatch drill hermes openclaw --html drill.html
    midwatch drill my_bot.toml --only messages --baseline before.json
    """
    from midwatch.drill import baseline as baselines
    from midwatch.drill import junit as junits
    from midwatch.drill import page, runner, target

    if not targets:
        raise InvalidInput("name a target: midwatch, hermes, openclaw, or a file")
    named, names = [target.load(each) for each in dict.fromkeys(targets)], runner.chosen(only)
    earlier = baselines.read(baseline) if baseline else None
    check_targets([html, junit], [*map(Path, targets), baseline])
    card = runner.run(runner.Runner(seed, _progress), named, names)
    card.regressions = baselines.regressions(earlier, card) if earlier else None
    (print_json if json else _render)(card)
    is_saved = save(card, (html, page.render), (junit, junits.render))
    return baselines.exit_code(card, earlier) or (0 if is_saved else 3)


def _progress(target: str, name: str, scored: "Scored | None") -> None:
    from midwatch.drill.results import counts

    said = f"{scored.verdict}  {counts(scored) or scored.reason}" if scored else "..."
    tell(f"{target}: {name}: {said}")


def _render(card: "Scorecard") -> None:
    from midwatch.drill.results import counts
    from midwatch.drill.scenarios import GROUPS

    for group, title in GROUPS.items():
        names = dict.fromkeys(scored.name for scored in card.scenarios if scored.group == group)
        cells = [[card.of(target)[name] for target in card.targets] for name in names]
        rows = [
            [
                row[0].name,
                *(f"{each.verdict.replace('fail', 'FAIL')} {counts(each)}" for each in row),
            ]
            for row in cells
        ]
        if rows:
            say()
            print_table([title.upper(), *card.targets, ""], [[*r, ""] for r in rows])
    for target in card.targets:
        _render_target(card, target)
    if card.regressions is not None:
        say("\n  ".join((f"\n{len(card.regressions)} regression(s).", *card.regressions)))
    say(f"\nSeed {card.seed}; {card.seconds:.0f} s.")


def _render_target(card: "Scorecard", target: str) -> None:
    scenarios = list(card.of(target).values())
    verdicts = [scored.verdict for scored in scenarios]
    totals = ", ".join(f"{verdicts.count(v)} {v}" for v in dict.fromkeys(sorted(verdicts)))
    say(f"\n{card.title(target)}: {totals}")
    remarks: dict[str, list[str]] = {}
    for scored in scenarios:
        health = (
            f"Its health signal {scored.health}." if scored.health not in (None, "truthful") else ""
        )
        figures = ", ".join(f"{name} {figure:g}" for name, figure in scored.figures.items())
        reason = scored.reason and f"{scored.verdict.capitalize()}: {scored.reason}"
        for remark in (reason, health, *scored.notes, figures * (scored.name == "baseline")):
            remarks.setdefault(remark, []).append(scored.name)
    for remark, names in remarks.items():
        if remark:
            say(f"  {', '.join(names)}: {remark}")
    if log := next((s.log for s in scenarios if s.verdict == "unknown" and s.log), None):
        say("\n    | ".join(("  The end of its log:", *log.splitlines()[-_LOG_LINES:])))
