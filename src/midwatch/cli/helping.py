"""What cyclopts leaves out of help and of errors: examples, and the way on from a mistake."""

import difflib
import inspect
from collections.abc import Iterator, Sequence

from cyclopts import App, CycloptsError, UnusedCliTokensError

from midwatch.cli.commands import EXIT_CODES, listed


def subcommands(app: App) -> list[str]:
    return [name for name in app if not name.startswith("-")]


def walk(app: App, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], App]]:
    """Every command and group below `app`, with the words that name it."""
    for name in subcommands(app):
        yield (*above, name), app[name]
        yield from walk(app[name], (*above, name))


def examples(command: App) -> list[str]:
    """The last part of its docstring. A group has the first of each of its commands."""
    if command.default_command is None:
        return [line for name in subcommands(command) for line in examples(command[name])[:1]]
    return inspect.cleandoc(command.help).partition("\nExamples\n--------\n")[2].splitlines()


def add_examples(app: App) -> None:
    for _, command in walk(app):
        command.help_epilogue = f"{listed('Examples', examples(command))}\n\n{EXIT_CODES}"


def explain(error: CycloptsError, app: App, words: Sequence[str]) -> str:
    chain, apps, rest = app.parse_commands(words)
    said = str(error).strip()
    names = subcommands(apps[-1])
    if rest and rest[0].startswith("-") and (late := next((w for w in rest if w in names), None)):
        said = f'Flags go after the command, as in "{" ".join(("midwatch", *chain, late))} ...".'
    elif isinstance(error, UnusedCliTokensError):
        # A command that runs by itself takes a misspelt subcommand for an argument.
        close = difflib.get_close_matches(rest[0], names, n=1)
        said = f'Unexpected "{" ".join(error.unused_tokens or rest)}".'
        said = f'Unknown command "{rest[0]}". Did you mean "{close[0]}"?' if close else said
    return f"{said}\nSee `{' '.join(('midwatch', *chain))} --help`."
