"""The commands read as one tool."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from midwatch.cli import commands
from midwatch.cli.helping import examples, walk
from tests.cli import flags, reference

# They serve, converse or print a script.
NO_REPORT = {"up", "gateway", "witness", "mcp", "chat", "completion"}


def parsed(app, example):
    program, *words = shlex.split(re.sub(r" [<>] \S+$", "", example))
    app.parse_args(words, exit_on_error=False, print_error=False)
    return program, *app.parse_commands(words)[0]


def test_every_command_has_examples_of_itself_that_parse(app):
    for words, command in walk(app):
        found = [parsed(app, example)[: len(words) + 1] for example in examples(command)]
        assert set(found) == {("midwatch", *words)}
    assert all(len(parsed(app, example)) > 1 for example in commands.EXAMPLES)


def test_help_shows_the_examples_and_the_exit_codes(run):
    code, out, _ = run("messages", "retry", "--help")
    assert code == 0 and out.count("midwatch messages retry --state failed") == 1
    assert commands.EXIT_CODES in out and "\x1b" not in out


def test_every_argument_is_explained_and_the_shared_flags_are_the_same_throughout(app):
    for name, _, found in flags.arguments(app):
        assert [each.name for each in found if not each.parameter.help] == [], name
        names = {each.names for each in found}
        assert (("--json",) in names) == (name not in NO_REPORT), name
        short = {each for each in names if "--config" in each or re.search(r"'-\w", str(each))}
        assert short <= {("--config", "-c")}, name


def test_no_released_argument_has_gone_or_changed(app):
    released = (Path(__file__).parent / "released.txt").read_text().splitlines()
    assert len(released) > 200 and set(released) - set(flags.lines(app)) == set()


def test_the_reference_is_what_the_help_generates(app):
    assert reference.PAGE.read_text() == reference.page(app), "python -m tests.cli.reference"


def test_the_overview_names_every_command_and_loads_none(app):
    command = [sys.executable, "-X", "importtime", "-m", "midwatch", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    named = re.findall(r"(?m)^  (?!midwatch )(\S+)", ran.stdout)
    assert sorted(named) == sorted(words[0] for words, _ in walk(app) if len(words) == 1)
    loaded = set(re.findall(r"\| +(cyclopts|rich|asyncio|midwatch\.cli\.\w+)\n", ran.stderr))
    assert loaded == {"midwatch.cli.commands"}
