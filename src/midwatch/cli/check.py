"""`check`."""

from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli import reports
from midwatch.cli.output import EXIT_CODES, Json, MaybeConfig, print_json
from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError, InvalidInput, Unavailable
from midwatch.core.secrets import redact

if TYPE_CHECKING:
    from midwatch.witness.report import Report


def check(
    home: Path | None = None,
    /,
    *,
    config: MaybeConfig = None,
    json: Json = False,
) -> int:
    """Say what is silently wrong with the agents on this machine. It only reads.

    Parameters
    ----------
    home
        A Hermes, OpenClaw or Midwatch folder. Without it, the usual places are searched.
    config
        A witness's config, whose checks are run once instead.

    Examples
    --------
    midwatch check
    midwatch check ~/.hermes --json
    midwatch check -c witness.toml
    """
    import asyncio

    if home and config:
        raise InvalidInput("give either a home or -c FILE, and not both")
    report = asyncio.run(_configured(config) if config else _discovered(home))
    (print_json if json else reports.render)(report)
    return EXIT_CODES[report.verdict]


async def _configured(path: Path) -> "Report":
    import asyncio

    from midwatch.server.witness.config import load
    from midwatch.witness.keeper import read_board
    from midwatch.witness.once import check_once
    from midwatch.witness.report import Remark

    plan, board, trouble = load(path, checks_only=True).plan, None, []
    try:
        board = read_board(plan.state)
    except (Unavailable, OSError) as error:
        trouble = [Remark("(witness)", f"what the witness remembers cannot be read: {error}")]
    refusal = asyncio.create_task(asyncio.to_thread(_refusal, path))
    report = await check_once(plan.checks, plan.base, board, Clock())
    if said := await refusal:
        report.advice.append(Remark("(witness)", f"It would not start here: {said}"))
    report.unknown += trouble
    report.conclude()
    return report


def _refusal(path: Path) -> str | None:
    from midwatch.server.witness.config import load_to_run

    try:
        load_to_run(path, trial=True)
    except ConfigError as error:
        return redact(str(error))
    return None


async def _discovered(home: Path | None) -> "Report":
    from midwatch.witness import discovery
    from midwatch.witness.once import check_once
    from midwatch.witness.report import Remark

    homes = discovery.at(home) if home else discovery.usual()
    report = await check_once(discovery.checks(homes), Path.cwd(), None, Clock())
    if not homes:
        nothing = "no Hermes, OpenClaw or Midwatch home was found"
        hint = f"in {home}" if home else "in the usual places. Name one: midwatch check FOLDER"
        hint += ". For a witness's config, give -c" if home and home.suffix == ".toml" else ""
        report.unknown.append(Remark("(search)", f"{nothing} {hint}"))
    return report
