"""Writes the end of docs/commands.md from the commands' help: python -m tests.cli.reference"""

import inspect
from typing import get_args, get_origin

from midwatch.cli import application
from midwatch.cli.commands import GROUPS
from tests.cli.flags import arguments
from tests.docs.pages import ROOT

PAGE = ROOT / "docs/commands.md"
_MARK = "<!-- The rest is generated from the help: python -m tests.cli.reference -->\n"
_USUAL = ("Print one JSON value.", "The gateway's config file.", "The witness's config file.")


def page(app):
    commands, lines = list(arguments(app)), []
    for title, group in GROUPS.items():
        own = (each for first, _, _ in group for each in commands if each[0].split()[0] == first)
        once = dict.fromkeys(line for each in own for line in _entry(*each))
        lines += ["", f"## {title}", "", *once]
    return PAGE.read_text().partition(_MARK)[0] + _MARK + "\n".join(lines) + "\n"


def _entry(name, command, found):
    said = (
        inspect.cleandoc(command.help).partition("\nParameters\n")[0].partition("\nExamples\n")[0]
    )
    yield f"- **`{' '.join((name, *map(_usage, found)))}`** {' '.join(said.split())}"
    for each in found:
        if (meaning := " ".join(each.parameter.help.split())) not in _USUAL:
            default = each.field_info.default
            shown = default and default is not each.field_info.empty
            meaning = meaning.replace("*", r"\*") + f" Default: `{default}`." * bool(shown)
            yield f"  - `{_name(each)}`: {meaning}"


def _name(each):
    return min(each.names, key=len) if each.index is None else each.name.lstrip("-").upper()


def _usage(each):
    values = (get_args(hint) or (hint,) for hint in get_args(each.hint) or (each.hint,))
    choices = "|".join(value for some in values for value in some if isinstance(value, str))
    words = [_name(each)] if each.index is None or not choices else []
    if choices or (each.index is None and each.hint is not bool):
        words.append(choices or ("PATH" if "Path" in str(each.hint) else "VALUE"))
    is_repeated = any(get_origin(h) in (tuple, list) for h in (each.hint, *get_args(each.hint)))
    usage = "-c" if "-c" in each.names else " ".join(words)
    return (usage if each.required else f"[{usage}]") + "..." * is_repeated


if __name__ == "__main__":
    PAGE.write_text(page(application([])))
