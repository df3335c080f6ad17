import asyncio
import gzip
import os
import shutil
from email.utils import formatdate

import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError
from midwatch.witness.checks import texts
from tests.support.checks import Watched, codes
from tests.support.site import Site

JSON = "application/json"


@pytest.fixture
async def site():
    async with Site() as fake:
        yield fake


@pytest.fixture
def watch(tmp_path, clock, site):
    return lambda toml="", path="/": Watched(
        tmp_path, clock, f'kind="http"\nurl="{site.url}{path}"\n{toml}'
    )


async def test_an_old_page_with_200_fails_and_shows_what_it_holds(site, watch):
    watched = watch("""expect = ["status == 200", "body.contains('October report')"]""")
    site.serve("<h1>September report</h1>", headers={"Age": "86400"})
    (finding,) = (await watched()).findings
    assert (finding.code, finding.subject) == ("condition-failed", f"{site.url}/")
    assert "September report" in finding.detail
    assert site.requests[0].headers["Cache-Control"] == "no-cache"
    site.serve("<h1>October report</h1>")
    assert (await watched()).verdict == "ok"


@pytest.mark.parametrize("expect", ["", 'expect = "status == 200"'])
@pytest.mark.parametrize(
    ("body", "kind", "found"),
    [
        ("", "text/html", ["empty-result"]),
        (" \r\n", "text/plain", ["empty-result"]),
        ("null\n", JSON, ["empty-result"]),
        ('{"a": [1,', JSON, ["malformed"]),
        ("<html>", "application/problem+json; charset=utf-8", ["malformed"]),
        ("\ufeff[]", JSON, []),
        ('{"a":1}\n{"a":2}', "application/x-ndjson", []),
    ],
)
async def test_a_200_needs_a_sound_body(site, watch, expect, body, kind, found):
    site.serve(body, kind=kind)
    assert codes(await watch(expect)()) == found


async def test_conditions_on_json_demand_json_whatever_its_type(site, watch):
    watched = watch('expect = "json.queue < 10"')
    site.serve("<html>Sign in</html>")
    assert codes(await watched()) == ["malformed"]
    site.serve('{"queue": 2.5}', kind="text/plain")
    assert (await watched()).verdict == "ok"


async def test_2xx_is_needed_unless_a_condition_names_the_status(site, watch):
    site.serve("ok, but no", status=503)
    assert codes(await watch("""expect = "body.contains('ok')" """)()) == ["bad-status"]
    assert (await watch('expect = "status == 503"')()).verdict == "ok"
    site.serve(status=204)
    assert codes(await watch()()) == ["empty-result"]
    assert (await watch('expect = "status == 204"')()).verdict == "ok"
    site.serve()
    assert (await watch("""expect = "body == ''" """)()).verdict == "ok"


async def test_redirects_are_followed_unless_that_is_turned_off(site, watch):
    site.serve(status=302, headers={"Location": "/login"})
    site.serve("Sign in", path="/login")
    assert (await watch("""expect = "url.endsWith('/login')" """)()).verdict == "ok"
    assert codes(await watch("redirects = false")()) == ["bad-status"]


async def test_a_silent_or_absent_server_is_a_failure(site, watch):
    site.pages["/"] = lambda _: asyncio.Event().wait()
    assert codes(await watch('timeout = "1s"')()) == ["no-answer"]
    await site.stop()
    assert codes(await watch()()) == ["no-answer"]


async def test_a_body_that_is_cut_off_is_a_failure(site, watch):
    async def cut(request):
        response = web.StreamResponse(headers={"Content-Length": "1000"})
        await response.prepare(request)
        await response.write(b"the first half")
        request.transport.close()
        return response

    site.pages["/"] = cut
    assert codes(await watch()()) == ["no-answer"]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("Grüße".encode(), "text/html"),
        ("Grüße".encode("latin-1"), "text/html; charset=ISO-8859-1"),
        ("Grüße".encode(), "text/html; charset=nonsense"),
        ("Grüße".encode("utf-16"), "text/plain"),
        ("Grüße".encode("cp850"), "text/plain; charset=cp850"),
        ('<meta charset="macintosh">Grüße'.encode("mac-roman"), "text/html"),
        (b"<p>Gr&uuml;<b>&szlig;e</b></p>", "text/html"),
    ],
)
async def test_charsets_and_compression_are_undone(site, watch, body, kind):
    site.serve(gzip.compress(body), kind=kind, headers={"Content-Encoding": "gzip"})
    assert (await watch("""expect = "text == 'Grüße'" """)()).verdict == "ok"


async def test_fresh_goes_by_last_modified(site, watch, clock):
    changed_s = clock.now_ms() // 1000 - 100
    site.serve("x", headers={"Last-Modified": formatdate(changed_s, usegmt=True)})
    watched = watch('fresh = "10m"')
    assert (await watched()).again_s == pytest.approx(500, abs=1)
    clock.skip(501)
    (finding,) = (await watched()).findings
    assert (finding.code, finding.since_ms, finding.allowed_s) == ("stale", changed_s * 1000, 600)


async def test_a_caches_age_can_prove_a_page_old_but_never_fresh(site, watch):
    site.serve("x", headers={"Age": "9000"})
    assert codes(await watch('fresh = "10m"')()) == ["stale"]
    assert codes(await watch('expect = "age_s < 60"')()) == ["condition-failed"]
    site.serve("x", headers={"Age": "5"})
    assert (await watch('fresh = "10m"')()).verdict == "unknown"


async def test_at_picks_the_instant_from_the_content(site, watch, clock):
    watched = watch('fresh = "10m"\nat = "json.built"')
    for body, found in [(clock.now_ms(), []), ('"2020-01-01T00:00:00Z"', ["stale"])]:
        site.serve(f'{{"built": {body}}}', kind=JSON)
        assert codes(await watched()) == found
    site.serve("{}", kind=JSON)
    assert codes(await watched()) == ["bad-instant"]


async def test_secrets_are_sent_and_never_shown(site, watch):
    site.serve("bad key header-secret or query-secret", status=401)
    watched = watch('headers = { Authorization = "Token header-secret" }', "/?api_key=query-secret")
    result = await watched()
    assert site.requests[0].headers["Authorization"] == "Token header-secret"
    assert site.requests[0].query["api_key"] == "query-secret"
    assert codes(result) == ["bad-status"] and "-secret" not in repr(result)
    assert watched.check.footprint().credentials == ("header-secret", "query-secret")


async def test_a_condition_on_the_claim_is_judged_only_with_one(site, watch):
    site.serve("September report")
    watched = watch('expect = "body.contains(claim.title)"')
    alone = await watched()
    assert alone.verdict == "unknown" and list(alone.coverage) == ["body.contains(claim.title)"]
    assert codes(await watched(claim={"title": "October"})) == ["condition-failed"]
    assert codes(await watched(claim={"other": "September"})) == ["condition-failed"]
    assert (await watched(claim={"title": "September"})).verdict == "ok"


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ('expect = ["stauts == 200"]', r"checks\[it\].expect.*Did you mean 'status'"),
        ('at = "json.built"', "Add fresh"),
        ('headers = { A = "b\\nc: d" }', "line break"),
        ('browser = true\nheaders = { A = "b" }', "sends no `headers`"),
    ],
)
async def test_config_mistakes_are_refused_at_load(watch, toml, said):
    with pytest.raises(ConfigError, match=said):
        watch(toml)


@pytest.fixture
def chromium(tmp_path, monkeypatch):
    """The real one, kept from looking up any name."""
    if not (real := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    wrapper = tmp_path / "chromium"
    rules = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    wrapper.write_text(f'#!/bin/sh\nexec {real} "--host-resolver-rules={rules}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
async def test_a_browser_sees_what_scripts_put_on_the_page(site, watch, chromium):
    script = "fetch('/data').then(r => r.json()).then(d => app.textContent = d.title)"
    site.serve(f"<title>App</title><div id=app></div><script>{script}</script>")
    site.serve('{"title": "October report"}', path="/data", kind=JSON)
    watched = watch("""browser = true\ntimeout = "80s"\nexpect = "text == 'October report'" """)
    assert (await watched()).verdict == "ok"
    site.serve("broken", path="/data", status=500)
    assert codes(await watched()) == ["empty-result"]


async def test_a_browsers_own_error_page_is_not_the_site(site, watch, chromium):
    async def only_for_the_witness(request):
        if request.headers["User-Agent"] != "midwatch":
            request.transport.abort()
        return web.Response(text="fine")

    site.pages["/"] = only_for_the_witness
    assert codes(await watch('browser = true\ntimeout = "80s"')()) == ["no-answer"]


async def test_without_a_browser_nothing_can_be_told(site, watch, monkeypatch, tmp_path):
    site.serve("x")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs Chromium" in (await watch("browser = true")()).doubts[0].detail


def test_a_latin_1_response_keeps_its_last_letter():
    assert texts.decode("Le café".encode("latin-1"), "iso-8859-1") == "Le café"
