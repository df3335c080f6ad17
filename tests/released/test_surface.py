"""What a release has offered stays on offer."""

import re

import pytest

import midwatch
from tests.docs.pages import ROOT
from tests.released import surface


@pytest.mark.slow
async def test_no_name_parameter_command_flag_route_field_or_config_key_is_gone(tmp_path):
    before = surface.promised()
    assert {subject.split()[0] for subject in before} == {"python", "command", "route", "config"}
    assert surface.gone(before, await surface.today(tmp_path)) == []


def test_the_python_api_is_what_the_manual_describes_and_all_that_the_examples_use():
    page = (ROOT / "docs/python-api.md").read_text("utf-8")
    assert set(midwatch.__all__) <= set(re.findall(r"`(\w+)`", page))
    assert set(midwatch.__all__) <= set(dir(midwatch))
    for file in (ROOT / "examples").rglob("*.py"):
        source = file.read_text("utf-8")
        assert "from midwatch" not in source
        assert set(re.findall(r"\bmidwatch\.(\w+)", source)) <= set(midwatch.__all__), file
