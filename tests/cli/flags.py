"""What each command takes, one argument to a line. `released.txt` is this, as it was released."""

from typing import get_args

from midwatch.cli.helping import walk


def arguments(app):
    for words, command in walk(app):
        if command.default_command:
            with app.app_stack(list(words)):  # for what the commands above it lay down
                found = command.assemble_argument_collection(parse_docstring=True)
            yield " ".join(words), command, list(found)


def lines(app):
    for name, _, found in arguments(app):
        for each in found:
            field = each.field_info
            where = "|".join(each.names) if each.index is None else f"#{each.index + 1}"
            default = "required" if each.required else str(field.default)
            default = "..." if field.kind is field.VAR_POSITIONAL else default
            yield f"{name}: {where} {field.name} {'|'.join(_takes(each.hint))} {default}"


def _takes(hint):
    if not (args := get_args(hint)):
        return [getattr(hint, "__name__", hint)]
    return [name for arg in args if arg not in (..., type(None)) for name in _takes(arg)]
