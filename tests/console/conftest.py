import shutil

import pytest
from playwright.async_api import async_playwright

from tests.console.support import Visitor
from tests.meter.provider import Provider
from tests.support.witness import FakePager, WitnessRig

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
async def visitor(rig):
    visitor = Visitor(rig)
    yield visitor
    await visitor.http.close()


@pytest.fixture
async def provider(clock):
    async with Provider(clock) as fake:
        yield fake


@pytest.fixture
async def pager(clock):
    async with FakePager(clock) as fake:
        yield fake


@pytest.fixture
async def witness(tmp_path, clock, visitor):
    visitor.rig = rig = WitnessRig(tmp_path, clock)
    yield rig
    await rig.close()


@pytest.fixture
async def browser():
    """A fault in a script, or anything that the content security policy stops, fails the test."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        context, faults = await launched.new_context(locale="en-GB", timezone_id="UTC"), []
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", lambda line: "Security" in line.text and faults.append(line.text))
        yield context
        await launched.close()
    assert faults == []
