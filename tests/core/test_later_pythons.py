"""What Python 3.14 does differently, held on whichever Python runs the tests."""

import ast
from pathlib import Path

import pytest

import midwatch
from midwatch.core import paths

NOT_PATHS = {"self", "self._database", "database", "target", "records", "quarantine"}


def hidden_names(node):
    """A field's type is worked out late, and then its class's own names come first."""
    body = node.body if isinstance(node, ast.ClassDef) else ()
    fields = [each for each in body if isinstance(each, ast.AnnAssign)]
    own = {field.target.id for field in fields} | {getattr(each, "name", "") for each in body}
    used = (each for field in fields for each in ast.walk(field.annotation))
    return [each.id for each in used if isinstance(each, ast.Name) and each.id in own]


def hidden_errors(node):
    """Path's own tests say "no" where they cannot tell. `core.paths` has those to use."""
    match node:
        case ast.Call(ast.Attribute(value, "exists" | "is_file" | "is_dir"), [], []):
            return [] if ast.unparse(value) in NOT_PATHS else [ast.unparse(node)]
    return []


def traps(source):
    nodes = (each for each in ast.walk(ast.parse(source)) if type(each) in (ast.ClassDef, ast.Call))
    return [trap for node in nodes for trap in hidden_names(node) + hidden_errors(node)]


@pytest.mark.slow
def test_the_source_has_neither_trap():
    both = "class A:\n url: routes.Route\n def routes(self): return self.home.is_dir()"
    assert traps(both) == ["routes", "self.home.is_dir()"]
    files = Path(midwatch.__file__).parent.rglob("*.py")
    assert [(file.name, trap) for file in files for trap in traps(file.read_bytes())] == []


@pytest.mark.parametrize(
    ("test", "found"), [(paths.exists, "file ."), (paths.is_file, "file"), (paths.is_dir, ".")]
)
def test_what_cannot_be_looked_at_is_not_taken_for_absent(tmp_path, test, found):
    (tmp_path / "file").touch()
    names = "file", ".", "gone", "file/below", "nul\0"
    assert [name for name in names if test(tmp_path / name)] == found.split()
    with pytest.raises(OSError, match="too long"):
        test(tmp_path / ("x" * 300))
