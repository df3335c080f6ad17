"""What the manual names must exist."""

import ast
import re
import tomllib

import pytest

from midwatch import cli
from tests.docs.pages import PAGES, blocks, prose


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere_and_every_page_is_listed():
    broken = []
    for page in PAGES:
        text = re.sub(r"`[^`\n]*`", "", prose(page))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in prose(PAGES[0])] == []


def test_every_example_in_toml_or_python_can_be_read():
    for page in PAGES:
        for block in blocks(page, "toml"):
            assert tomllib.loads(block), page.name
        for block in blocks(page, "python"):
            compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.mark.slow
def test_every_command_and_flag_that_is_named_exists():
    root, wrong, count = cli.application([]), [], 0
    for page in PAGES:
        for named in re.findall(r"(?:^|`|&& )midwatch ([a-z][^`\n#|>&]*)", page.read_text(), re.M):
            words = re.sub(r"'[^']*'|\"[^\"]*\"| -- .*", "", named).split()
            chain, apps, _ = root.parse_commands(words)
            app, count = apps[-1], count + 1
            arguments = app.assemble_argument_collection() if app.default_command else ()
            known = {"--help", *(name for argument in arguments for name in argument.names)}
            flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words)))
            if not chain or flags - known:
                wrong.append(f"{page.name}: midwatch {named}")
    assert wrong == [] and count > 150
