import json

import pytest
from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes
from tests.support.site import Site

QUERY = """query = 'rate(errors_total{job="a&b"}[5m]) + 1'\n"""


@pytest.fixture
async def site():
    async with Site() as fake:
        yield fake


@pytest.fixture
def watch(tmp_path, clock, site):
    return lambda toml: Watched(tmp_path, clock, f'kind="prometheus"\nurl="{site.url}/"\n{toml}')


def answer(site, result, kind="vector", status=200, **more):
    body = {"status": "success", "data": {"resultType": kind, "result": result}} | more
    site.serve(json.dumps(body), path="/api/v1/query", status=status, kind="application/json")


def series(value, **labels):
    return {"metric": labels, "value": [1_800_000_000.0, value]}


async def test_every_series_of_a_query_is_judged(site, watch):
    answer(site, [series("1", __name__="up", job="a"), series("0", __name__="up", job="b")])
    (finding,) = (await watch(QUERY + 'expect = "value == 1"')()).findings
    assert finding.subject.startswith('up{job="b"}') and "value = 0" in finding.detail
    assert site.requests[0].query["query"] == 'rate(errors_total{job="a&b"}[5m]) + 1'


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ({"result": [0, "3"], "kind": "scalar"}, []),
        ({"result": []}, ["empty-result"]),
        ({"result": [series("NaN")]}, ["condition-failed"]),
        ({"result": [], "kind": "matrix"}, ["query-failed"]),
        ({"result": [{"metric": {}}]}, ["malformed"]),
        ({"result": [series("1")], "status": 502}, ["bad-status"]),
    ],
)
async def test_only_numbers_pass(site, watch, reply, found):
    answer(site, **reply)
    assert codes(await watch(QUERY + 'expect = "value != 0"')()) == found


async def test_the_servers_own_errors_and_warnings_are_passed_on(site, watch):
    site.serve('{"status": "error", "error": "parse error"}', path="/api/v1/query", status=400)
    assert "parse error" in (await watch(QUERY)()).findings[0].detail
    answer(site, [series("1")], warnings=["a store did not answer"])
    assert (await watch(QUERY)()).verdict == "unknown"


async def test_failing_series_are_bounded(site, watch):
    answer(site, [series("0", n=str(n)) for n in range(300)])
    findings = (await watch(QUERY + 'expect = "value > 0"')()).findings
    assert len(findings) == 201 and findings[-1].detail == "100 more series fail"


async def test_a_metric_is_read_from_a_page(site, watch, clock):
    registry = CollectorRegistry()
    jobs = Counter("jobs", "Jobs", ["state"], registry=registry)
    jobs.labels("done").inc(90)
    jobs.labels('fai"led}').inc(2)
    Gauge("last_run", "When", registry=registry).set(clock.now_ms() / 1000 - 100)
    site.serve(generate_latest(registry), kind="text/plain")
    failed = watch("""metric="jobs_total"\nlabels={state='fai"led}'}\nexpect="value < 3" """)
    result = await failed()
    assert (result.verdict, result.value, failed.check.footprint().bounded) == ("ok", 2, True)
    assert not watch('metric = "jobs_total"').check.footprint().bounded
    assert codes(await watch('metric = "jobs"')()) == ["empty-result"]
    assert (await watch('metric = "last_run"\nfresh = "2m"')()).verdict == "ok"
    assert codes(await watch('metric = "last_run"\nfresh = "1m"')()) == ["stale"]


@pytest.mark.parametrize("page", ["up oops\n", 'up{job="a'])
async def test_a_broken_line_is_malformed(site, watch, page):
    site.serve(page)
    assert codes(await watch('metric = "up"')()) == ["malformed"]


@pytest.mark.parametrize(("toml", "said"), [("", "either"), ("metric = 'up{a=1}'", "only a name")])
async def test_config_mistakes_are_refused_at_load(watch, toml, said):
    with pytest.raises(ConfigError, match=said):
        watch(toml)
