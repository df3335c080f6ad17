import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError
from midwatch.witness.checks import claim
from tests.support.checks import Watched, codes
from tests.support.rig import AGENT, READ
from tests.support.server import FakeServer

EXAMPLE = Path(__file__).parents[3] / "examples" / "publish"
HEAD = 'kind = "claim"\ngateway = "gateway"\nclaim = "published"\n'
STEP = """[[confirm]]
name = "page"
kind = "http"
url = "{}"
expect = ["body.contains(claim.values.title)"]
"""


class Site(FakeServer):
    status, page = 200, "September report"

    async def handle(self, request):
        return web.Response(status=self.status, text=self.page)


@pytest.fixture
async def site():
    async with Site() as server:
        yield server


def gateway_check(rig):
    toml = f'name = "gateway"\nkind = "midwatch"\nurl = "{rig.service.url}"\ntoken = "{READ}"'
    return Watched(rig.folder, rig.clock, toml)


@pytest.fixture
async def watched(rig, site):
    await rig.start("")
    return Watched(rig.folder, rig.clock, HEAD + STEP.format(site.url), [gateway_check(rig)])


async def say(rig, title="October report"):
    await rig.store.claim("published", f"Published {title}", {"title": title}, None)


async def test_done_with_nothing_done_is_unverified_and_then_a_finding(rig, site, watched, clock):
    assert (await watched()).verdict == "ok"
    await say(rig)
    clock.skip(590)
    result = await watched()
    assert (result.verdict, result.doubts[0].passing, result.again_s) == ("unknown", True, 10)
    assert result.summary == "0 confirmed, 1 unverified"
    clock.skip(10)
    for result in (await watched(), await watched.once()):
        (found,) = result.findings
        assert (found.code, found.basis, found.allowed_s) == ("claim-unverified", "evidence", 600)
        assert "step 'page'" in found.evidence and "September report" in found.evidence
    site.page = "October report"
    assert (await watched()).verdict == "ok"


async def test_a_failure_that_recovers_fails_nothing_and_a_confirmation_lasts(rig, site, watched):
    await say(rig)
    site.status = 502
    assert not (await watched()).findings
    site.status, site.page = 200, "October report"
    await watched()
    site.page = "November report"
    rig.clock.skip(3_600)
    result = await watched()
    assert (result.verdict, result.summary) == ("ok", "1 confirmed, 0 unverified")


async def test_leaving_out_a_value_confirms_nothing(rig, watched, clock):
    await rig.store.claim("published", "Trust me", {}, None)
    clock.skip(600)
    assert codes(await watched()) == ["claim-unverified"]


async def test_a_known_claim_is_still_judged_while_the_gateway_is_down(rig, watched, clock):
    await say(rig)
    await watched()
    await rig.stop()
    clock.skip(600)
    result = await watched()
    assert codes(result) == ["claim-unverified"] and "cannot be read" in result.doubts[0].detail


async def test_a_claim_is_given_up_aloud_after_a_day(rig, watched, clock):
    await say(rig)
    clock.skip(600)
    await watched()
    clock.skip(86_400)
    (found,) = (await watched()).findings
    assert (found.code, found.event) == ("claim-abandoned", True)
    assert (await watched()).verdict == "ok"


async def test_a_flood_of_claims_hides_none(rig, watched, clock, monkeypatch):
    monkeypatch.setattr(claim, "_MOST_OPEN", 2)
    await watched()
    for number in range(5):
        await say(rig, f"report {number}")
    clock.skip(600)
    found = [finding.subject for _ in range(3) for finding in (await watched()).findings]
    assert len(set(found)) == 5


async def test_a_first_look_says_which_old_claims_it_passed_over(rig, watched, clock):
    for _ in range(23):
        await say(rig, "September")
    clock.skip(601)
    result = await watched()
    assert (
        result.summary == "20 confirmed, 0 unverified" and "3 claims" in result.coverage["claims"]
    )


async def test_the_gateways_check_leaves_covered_claims_alone(rig, watched):
    gateway = gateway_check(rig)
    gateway.checks = watched.checks
    await say(rig)
    await rig.store.claim("refunded", "Refunded it", {}, None)
    assert [found.subject for found in (await gateway.once()).findings] == ["claim refunded"]


@pytest.mark.parametrize(
    ("steps", "error", "cause"),
    [
        ("", ConfigError, "nothing would confirm"),
        (STEP * 2, ConfigError, "same name"),
        (STEP + 'basis = "claim"', ConfigError, "no evidence"),
        (STEP + "expct = []", ConfigError, r"confirm\[page\].expct"),
        (STEP, ValueError, "must name a check"),
    ],
)
async def test_mistakes_are_named_at_load(tmp_path, clock, steps, error, cause):
    with pytest.raises(error, match=cause):
        Watched(tmp_path, clock, HEAD + steps.replace("{}", "http://localhost"))


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_the_publish_example_names_each_step_in_turn(rig, site, tmp_path, clock, monkeypatch):
    def git(*words):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        subprocess.run(["git", *who, *words], cwd=tmp_path, check=True, capture_output=True)

    git("init", "--bare", "remote")
    git("clone", "remote", "site")
    git("-C", "site", "commit", "--allow-empty", "-m", "Add the October report")
    await rig.start("")
    env = os.environ | {"MIDWATCH_URL": rig.service.url, "MIDWATCH_AGENT_TOKEN": AGENT}
    command = (sys.executable, EXAMPLE / "claim.py", "October report")
    assert await (await asyncio.create_subprocess_exec(*command, env=env)).wait() == 0
    await rig.stop()

    monkeypatch.setenv("SITE_URL", site.url)
    text = (EXAMPLE / "witness.toml").read_text().replace("[[checks.", "[[")
    gateway, published = text.split("\n[[checks]]")[1:]
    watched = Watched(tmp_path, clock, published, [Watched(tmp_path, clock, gateway)])
    clock.skip(600)

    async def failing():
        return (await watched()).findings[0].evidence

    site.status = 404
    assert "step 'pushed'" in await failing()
    git("-C", "site", "push", "origin", "HEAD")
    assert "step 'status'" in (evidence := await failing()) and "404" in evidence
    site.status = 200
    assert "step 'new content'" in await failing()
    site.page = "<h1>October report</h1>"
    assert (await watched()).summary == "1 confirmed, 0 unverified"
