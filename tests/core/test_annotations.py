"""From Python 3.14 a field's type is worked out late, and its class's own names come first."""

import ast
from pathlib import Path

import midwatch


def hidden_names(source):
    for body in (node.body for node in ast.walk(ast.parse(source)) if type(node) is ast.ClassDef):
        fields = [each for each in body if isinstance(each, ast.AnnAssign)]
        own = {field.target.id for field in fields} | {getattr(each, "name", "") for each in body}
        used = (node for field in fields for node in ast.walk(field.annotation))
        yield from (node.id for node in used if isinstance(node, ast.Name) and node.id in own)


def test_no_fields_type_uses_a_name_that_its_class_hides():
    assert list(hidden_names("class A:\n url: routes.Route\n def routes(self): ...")) == ["routes"]
    files = Path(midwatch.__file__).parent.rglob("*.py")
    assert [(file, name) for file in files for name in hidden_names(file.read_bytes())] == []
