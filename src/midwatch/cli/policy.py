"""`policy test` and `audit`: a policy, tried without a gateway."""

from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from midwatch.cli.output import Json, print_json, print_table, say
from midwatch.core.clock import Clock

if TYPE_CHECKING:
    from midwatch.gate.audit import Audit

app = App(name="policy", help="The gate's rules.")
_EXAMPLES = 3


@app.command
def test(file: Path = Path("policy.toml"), /, *, json: Json = False) -> int:
    """Check a policy, and run its [[cases]].

    Parameters
    ----------
    file
        The policy.

    Examples
    --------
    midwatch policy test policy.toml
    """
    from midwatch.gate import cases, policy

    report = cases.run(policy.load(file), Clock().now_ms())
    failed = [case for case in report.cases if not case.passed]
    if json:
        print_json(report)
        return 1 if failed else 0
    for case in failed:
        say(f"FAILED {case.name}: expected {case.expected}, got {case.verdict} by {case.rule}")
        for detail in case.details:
            say(f"  {detail}")
    count = len(report.cases)
    say(
        f"{file} is valid. "
        + (f"{count - len(failed)} of {count} cases pass." if count else "It has no [[cases]].")
    )
    if report.untried and count:
        say(f"No case is stopped by: {', '.join(report.untried)}")
    return 1 if failed else 0


def audit(traces: Path, /, *, policy: Path, json: Json = False) -> int:
    """Apply a policy to recorded runs, and give the pass rate by outcome and by process.

    Parameters
    ----------
    traces
        A file or folder of tau-bench or tau2-bench results, or of OpenAI or Anthropic messages.
    policy
        The rules.

    Examples
    --------
    midwatch audit runs.json --policy policy.toml
    """
    from midwatch.gate import audit as audits
    from midwatch.gate import policy as policies
    from midwatch.gate import traces as files

    report = audits.audit(policies.load(policy), files.read(traces), Clock().now_ms())
    if json:
        print_json(report)
    else:
        _render(report)
    return 1 if report.violating else 0


def _render(report: "Audit") -> None:
    say(f"{report.violating:,} of {report.runs:,} runs break a rule.")
    if not report.calls:
        say("They hold no tool call, so no rule was tried.")
    if scored := report.runs - report.unscored:
        clean = report.rewarded - report.rewarded_and_violating
        for how, passed in (("By outcome:", report.rewarded), ("With process as a gate:", clean)):
            say(f"{how:24}{passed:,} of {scored:,} pass ({passed / scored:.0%})")
    if report.unscored:
        say(f"{report.unscored:,} runs have no reward, and are in neither pass rate.")
    if report.needed_approval:
        say(f"{report.needed_approval:,} calls need an approval, which a trace does not show.")
    if errors := sum(each.error for each in report.violations):
        say(f"{errors:,} times a rule could not be worked out, which counts against the run.")
    if report.by_rule:
        say()
        print_table(("RUNS", "RULE"), [(f"{n:,}", rule) for rule, n in report.by_rule.items()])
    ordered = sorted(report.violations, key=lambda each: each.rule)
    for rule, own in groupby(ordered, key=lambda each: each.rule):
        say(f"\n{rule}")
        for each in islice(own, _EXAMPLES):
            say(f"  {each.run}, step {each.step}, {each.tool}: {each.detail}")
        if rest := sum(1 for _ in own):
            say(f"  ... and {rest:,} more; --json cites them all")
