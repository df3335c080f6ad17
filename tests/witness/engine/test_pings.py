import pytest

from tests.support.rig import READ

PING = '[[checks]]\nname = "nightly"\nkind = "ping"\nkey = "k3y"\nperiod = "10m"\ngrace = "1m"\n'


@pytest.fixture
async def ping(witness, pager, clock):
    await witness.start(PING + pager.recipient())
    await clock.run(5)

    async def ping(suffix="", method="GET", **options):
        return await witness.call(method, f"/ping/k3y{suffix}", token=None, **options)

    return ping


@pytest.mark.parametrize(
    ("method", "suffix"),
    [("GET", ""), ("HEAD", ""), ("POST", "/"), ("POST", "/0"), ("GET", "?rid=1")],
)
async def test_a_ping_is_a_claim_that_all_is_well(witness, ping, clock, method, suffix):
    assert await witness.verdicts() == {"nightly": "unknown"}
    assert (await ping(suffix, method))[0] == 200
    await clock.settle()
    (check,) = (await witness.status())["checks"]
    assert (check["verdict"], check["basis"]) == ("ok", "claim")


@pytest.mark.parametrize("pinged", [True, False])
async def test_a_missed_deadline_pages_at_once_whatever_restarts_come_between(
    witness, ping, pager, clock, pinged
):
    due = clock.monotonic() + 660 - (0 if pinged else 5)
    if pinged:
        await ping()
    await clock.run(300)
    await witness.crash()
    await witness.start()
    (page,) = await clock.until(pager.pages, within_s=400)
    assert page.title == "Failing: nightly (ping-missed)" and 0 < page.at - due <= 2


async def test_a_deadline_that_passed_while_it_was_down_pages_when_it_is_back(
    witness, ping, pager, clock
):
    await ping()
    await witness.crash()
    clock.skip(700)
    await witness.start()
    await clock.until(pager.pages, within_s=3)


@pytest.mark.parametrize("suffix", ["/fail", "/3"])
async def test_a_job_that_says_it_failed_pages_with_its_last_lines(ping, pager, clock, suffix):
    await ping(suffix, "POST", data=b"x" * 900_000 + b"\xff no space left")
    (page,) = await clock.until(pager.pages, within_s=3)
    assert "job-failed" in page.title
    assert "no space left" in page.body
    await ping()
    await clock.run(3)
    assert pager.titles()[1:] == ["Recovered: nightly (job-failed)"]


async def test_a_job_that_starts_and_never_finishes_pages_after_its_grace(ping, pager, clock):
    await ping()
    for _ in range(3):
        await ping("/start")
        await ping("/log", "POST", data="step one")
        await clock.run(21)
    assert "did not finish" in pager.pages()[0].body


async def test_a_wrong_ping_is_refused_and_counts_for_nothing(witness, ping):
    assert [(await ping(suffix))[0] for suffix in ("x", "/done", "/256", "/1/2")] == [
        404,
        404,
        400,
        404,
    ]
    assert (await ping(headers={"Host": "elsewhere.invalid"}))[0] == 403
    assert await witness.verdicts() == {"nightly": "unknown"}


async def test_what_needs_a_token_and_what_metrics_say(witness, ping, clock):
    assert (await witness.call("GET", "/-/healthy", None))[0] == 200
    assert (await witness.call("GET", "/v1/status", None))[0] == 401
    assert (await witness.call("POST", "/v1/acks", READ, json={"all": True}))[0] == 403
    assert (await witness.call("POST", "/v1/acks", json={"incidents": ["9"]}))[0] == 404
    assert (await witness.call("POST", "/v1/silences", json={"check": "nightly"}))[0] == 400
    ok = 'midwatch_witness_check_ok{check="nightly"}'
    assert ok not in (await witness.call("GET", "/metrics", READ))[1]
    await ping()
    await clock.settle()
    assert f"{ok} 1.0" in (await witness.call("GET", "/metrics", READ))[1]


async def test_a_body_that_cannot_be_unpacked_does_not_cost_the_ping(ping, witness, clock):
    status, _ = await ping(method="POST", data=b"plain", headers={"Content-Encoding": "gzip"})
    await clock.run(5)
    assert (status, *(await witness.verdicts()).values()) == (200, "ok")
