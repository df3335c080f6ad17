import asyncio
import json

import pytest

from midwatch.radar.survey import Request, survey
from tests.radar.github import FakeGitHub


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture
async def github(clock, monkeypatch, away_from_github):
    async with FakeGitHub(clock) as fake:
        monkeypatch.setenv("GITHUB_API_URL", fake.url)
        yield fake


@pytest.fixture
def save(tmp_path):
    def save(rows, name="issues.json"):
        data = rows if isinstance(rows, str | bytes) else json.dumps(rows)
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return save


@pytest.fixture
def told():
    return []


@pytest.fixture
def report(clock, tmp_path, told):
    """Each wait passes at once."""

    async def sleep(delay_s):
        clock.skip(delay_s)
        await asyncio.sleep(0)

    async def report(*sources, **options):
        return await survey(Request(sources, **options), clock, tmp_path / "cache", told.append)

    clock.sleep = sleep
    return report


@pytest.fixture
def project(report, save):
    """Of some rows, a file or a repository."""

    async def project(source="acme/agent", **options):
        source = save(source) if isinstance(source, list) else source
        return (await report(source, **options)).projects[0]

    return project


def codes(project):
    return {caveat.code for caveat in project.caveats}


def numbers(cited):
    return [each.number for each in cited]
