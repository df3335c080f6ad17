"""What has become worse since an earlier drill."""

from pathlib import Path

import msgspec

from midwatch.core.errors import InvalidInput
from midwatch.core.files import read_bounded
from midwatch.core.toml import decode_text
from midwatch.drill.results import Scorecard, Scored

_LARGEST_BYTES = 64 * 1024 * 1024


def read(path: Path) -> Scorecard:
    try:
        text = decode_text(read_bounded(path, _LARGEST_BYTES), path)
        return msgspec.json.decode(text, type=Scorecard)
    except OSError as error:
        raise InvalidInput(f"the baseline {path} cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not what `midwatch drill --json` prints: {error}") from None


def pairs(earlier: Scorecard, target: str) -> dict[str, Scored]:
    """A baseline of one target serves for any, since a new version may have a new file."""
    return earlier.of(earlier.targets[0] if len(earlier.targets) == 1 else target)


def regressions(earlier: Scorecard, now: Scorecard) -> list[str]:
    found = []
    for scored in now.scenarios:
        before = pairs(earlier, scored.target).get(scored.name)
        name = f"{scored.target}: {scored.name}"
        if before and scored.verdict == "fail":
            if before.verdict != "fail":
                found.append(f"{name} fails ({scored.reason}); it was {before.verdict}")
            elif scored.lost > before.lost or scored.duplicated > before.duplicated:
                found.append(f"{name} is worse: {scored.reason}; it was {before.reason}")
            elif _other_faults(scored) - _other_faults(before):
                found.append(f"{name} fails in a new way: {scored.reason}")
        elif before and scored.name == "baseline" and 0 < scored.told > before.told:
            found.append(f"{name} answers {scored.answered} of {scored.sent}, with no fault")
        elif before is None and scored.verdict == "fail":
            found.append(f"{name} fails ({scored.reason}), and is not in the baseline")
    return found


def _other_faults(scored: Scored) -> set[str]:
    """Those reasons that are not counts."""
    return {reason for reason in scored.reason.split("; ") if not reason[:1].isdigit()}


def exit_code(now: Scorecard, earlier: Scorecard | None) -> int:
    """Against a baseline, a failure that it had too is no news."""
    verdicts = {scored.verdict for scored in now.scenarios}
    if now.regressions if earlier else "fail" in verdicts:
        return 1
    dropped = earlier and any(
        scored.verdict == "skipped" and before.verdict == "pass"
        for scored in now.scenarios
        if (before := pairs(earlier, scored.target).get(scored.name))
    )
    return 3 if "unknown" in verdicts or dropped else 0
