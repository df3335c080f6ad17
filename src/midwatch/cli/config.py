"""`config check`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App
from msgspec import Struct

from midwatch.cli.output import CONFIG, Json, one_line, print_json, say
from midwatch.core.errors import ConfigError, NotFound
from midwatch.core.secrets import redact
from midwatch.core.toml import read_toml
from midwatch.server.kinds import KINDS, kind_of

app = App(name="config", help="Validate the files that you write.")


class Checked(Struct):
    file: str
    kind: str | None
    verdict: Literal["ok", "failing", "skipped"]
    errors: list[str] = []


@app.command
def check(
    *files: Path, config: Annotated[list[Path] | None, CONFIG] = None, json: Json = False
) -> int:
    """Validate configs, policies and drill files, of whichever kind each is. It only reads.

    Parameters
    ----------
    files
        By default, the .toml files in this folder, but for those of other programs.
    config
        The same as naming a file.

    Examples
    --------
    midwatch config check
    midwatch config check gateway.toml policy.toml --json
    """
    named = [*files, *(config or ())]
    paths = named or sorted(path for path in Path().iterdir() if path.suffix.lower() == ".toml")
    found = [_checked(path, is_named=bool(named)) for path in paths]
    if all(each.verdict == "skipped" for each in found):
        raise NotFound("there is no file of ours here. Name one, or write some: midwatch init")
    is_bad = any(each.errors for each in found)
    if json:
        print_json({"verdict": "failing" if is_bad else "ok", "files": found})
    else:
        for each in found:
            _render(each)
    return ConfigError.exit_code if is_bad else 0


def _checked(path: Path, *, is_named: bool) -> Checked:
    from midwatch.server.checking import mistakes

    try:
        values = read_toml(path)
    except ConfigError as error:
        return Checked(str(path), None, "failing", [redact(str(error))])
    if kind := kind_of(path, values):
        errors = mistakes(kind, path, values)
        return Checked(str(path), kind.name, "failing" if errors else "ok", errors)
    if not is_named:
        return Checked(str(path), None, "skipped")
    names = ", ".join(kind.name for kind in KINDS)
    return Checked(str(path), None, "failing", [f"{path}: no key marks it as one of: {names}"])


def _render(each: Checked) -> None:
    kind = "not ours" if each.verdict == "skipped" else each.kind
    verdict = "FAILING" if each.errors else each.verdict
    say(f"{verdict:9}{one_line(each.file)}" + f" ({kind})" * bool(kind))
    for error in each.errors:
        say(f"  {one_line(error.removeprefix(f'{each.file}: '))}")
