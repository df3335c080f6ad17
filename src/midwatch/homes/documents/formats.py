"""YAML, JSON5 and .env: what a text means, by a library, and where in it each key lies.

`load` raises ValueError, and never quotes the text, which holds secrets.
"""

import io
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from midwatch.homes.documents.spans import Member, Node

if TYPE_CHECKING:
    import yaml

FormatName = Literal["yaml", "json5", "env"]

_MOST_YAML_VALUES = 1_000_000
_JSON5_TOKEN = re.compile(
    r"""//[^\r\n\u2028\u2029]*|/\*.*?\*/|"""
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}\[\]:,]|[^\s\ufeff{}\[\]:,/]+)""",
    re.DOTALL,
)
# Each also takes what is left open, so as not to search to the end again from every such place.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_QUOTE_OR_COMMENT = re.compile(
    _STRING + r"|'(?P<single>(?:[^'\\]++|\\.)*+)'"
    r"|(?P<comment>//[^\r\n\u2028\u2029]*|/\*.*?\*/)|(?:'|/\*).*",
    re.DOTALL,
)
_KEY_OR_COMMA = re.compile(
    _STRING + r"|[\[{]\s*+,|(?P<comma>,)(?=\s*+[\]}])|(?P<key>(?!\d)[\w$]++)(?=\s*+:)|[\w$]+",
    re.DOTALL,
)
_REQUOTED = {'"': '\\"', "\\'": "'"}
_ASSIGNMENT = re.compile(
    r"""\s*([^=]*=)[ \t]*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|"""
    r"""[^\r\n]*?(?=[ \t]+#|[ \t]*(?:[\r\n]|\Z)))""",
    re.DOTALL,
)


class Format(NamedTuple):
    load: Callable[[str], Any]
    tree: Callable[[str], Node]
    name: Callable[[str], str]
    literal: Callable[[object], str]
    empty: str


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _load_yaml(text: str) -> Any:
    import yaml

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        is_endless = root and _expanded(root, {}) > _MOST_YAML_VALUES
        found = None if is_endless or not root else yaml.SafeLoader("").construct_document(root)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}" if mark else "it"
        raise ValueError(f"{where} is not valid YAML in UTF-8") from None
    except (ValueError, LookupError, AttributeError):  # PyYAML lets these out, with the value
        raise ValueError(
            "it has an impossible date, or a value that does not fit its !!tag"
        ) from None
    if is_endless:
        raise ValueError(f"its aliases stand for more than {_MOST_YAML_VALUES:,} values")
    return {} if found is None else found


def _expanded(node: "yaml.Node", known: dict[int, float]) -> float:
    """How many values it stands for. A few lines of aliases can make billions, or a circle."""
    if id(node) not in known:
        known[id(node)] = math.inf
        inside = [] if isinstance(node.value, str) else node.value
        flat = (each for item in inside for each in (item if isinstance(item, tuple) else [item]))
        known[id(node)] = 1 + sum(_expanded(each, known) for each in flat)
    return known[id(node)]


def _yaml_tree(text: str) -> Node:
    import yaml

    root = yaml.compose(text, yaml.SafeLoader)
    return _yaml_node(text, root) if root else Node(0, 0, "block")


def _yaml_node(text: str, node: "yaml.Node") -> Node:
    start, end = node.start_mark.index, node.end_mark.index
    if not node.tag.endswith(":map"):
        return Node(start, end)
    members = []
    for key, value in node.value:
        colon = text.find(":", key.end_mark.index) + 1
        # An alias has its anchor's place, further up, which is not this key's to change.
        found = _yaml_node(text, value) if value.start_mark.index >= colon else Node(colon, colon)
        members.append(Member(str(key.value), key.start_mark.index, colon, found))
    if getattr(node, "flow_style", False):
        return Node(text.index("{", start), end, "braces", tuple(members))
    return Node(start, end, "block", tuple(members))


def _load_json5(text: str) -> Any:
    try:
        return json.loads(text)  # far quicker, and what OpenClaw itself writes
    except ValueError:
        if not text.strip():
            raise ValueError("it is empty") from None
    try:
        return json.loads(_as_json(text))
    except ValueError:
        import json5  # it reads only some 20,000 characters a second

    value, error, at = json5.parse(text)
    if error:
        raise ValueError(f"line {text.count(chr(10), 0, at) + 1} is not valid JSON5")
    return value


def _as_json(text: str) -> str:
    """Respells comments, single quotes, bare keys and trailing commas, and keeps each line's
    number. Whatever else is not JSON stays so."""

    def unquoted(found: re.Match[str]) -> str:
        if found["comment"]:
            return " " + "\n" * found[0].count("\n")
        if found["single"] is None:
            return found[0]
        inside = re.sub(r'\\.|"', lambda mark: _REQUOTED.get(mark[0], mark[0]), found["single"])
        return f'"{inside}"'

    def punctuated(found: re.Match[str]) -> str:
        return f'"{found["key"]}"' if found["key"] else "" if found["comma"] else found[0]

    return _KEY_OR_COMMA.sub(punctuated, _QUOTE_OR_COMMENT.sub(unquoted, text))


def _json5_tree(text: str) -> Node:
    """Only ever given a text that has loaded."""
    tokens = (token for token in _JSON5_TOKEN.finditer(text) if token[1])
    return _json5_node(next(tokens), tokens)


def _json5_node(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> Node:
    if first[0] not in ("{", "["):
        return Node(*first.span())
    members = []
    while (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            continue
        if first[0] == "[":
            _json5_node(token, tokens)
            continue
        key = _load_json5(token[0]) if token[0][0] in "\"'" else token[0]
        colon = next(tokens).end()
        members.append(Member(key, token.start(), colon, _json5_node(next(tokens), tokens)))
    return Node(first.start(), token.end(), "braces" if first[0] == "{" else "value", (*members,))


def _load_env(text: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    found = parse_stream(io.StringIO(text, newline=""))
    return {each.key: each.value for each in found if each.key and each.value is not None}


def _env_tree(text: str) -> Node:
    from dotenv.parser import parse_stream

    members, at = [], 0
    for each in parse_stream(io.StringIO(text, newline="")):
        if each.key and each.value is not None and (found := _ASSIGNMENT.match(text, at)):
            is_comment = not each.value and found[2].startswith("#")
            value = Node(found.end(1), found.end(1)) if is_comment else Node(*found.span(2))
            members.append(Member(each.key, found.start(1), found.end(1), value))
        at += len(each.original.string)
    return Node(0, len(text), "env", tuple(members))


def _env_literal(value: object) -> str:
    return str(value) if re.fullmatch(r"[\w.,:/*-]*", str(value)) else _quoted(value)


FORMATS: dict[FormatName, Format] = {
    "yaml": Format(_load_yaml, _yaml_tree, str, _quoted, ""),
    "json5": Format(_load_json5, _json5_tree, _quoted, _quoted, "{}"),
    "env": Format(_load_env, _env_tree, str, _env_literal, ""),
}
