import re

import pytest

from midwatch.console import passes
from tests.console.support import GATEWAY_PAGES
from tests.support.rig import AGENT, OPERATOR, READ, failing


@pytest.fixture
async def dead_letter(rig):
    rig.reply = failing
    await rig.start("turns.attempts = 1")
    return (await rig.ask("the private payload")).id


async def test_no_page_shows_anything_without_a_login(rig, visitor, dead_letter):
    for path in (*GATEWAY_PAGES, f"messages/{dead_letter}", "files/1"):
        seen = await visitor.get(path)
        assert seen.status == 401 and "Log in" in seen.text
        assert "payload" not in seen.html and "Failing" not in seen.html
    assert (await visitor.ask("POST", f"messages/{dead_letter}/cancel")).status == 401
    assert await rig.states() == ["failed"]


@pytest.mark.parametrize(
    ("token", "status"), [(OPERATOR, 200), (READ, 200), (AGENT, 401), ("é", 401)]
)
async def test_a_token_logs_in_or_serves_as_a_bearer(rig, visitor, dead_letter, token, status):
    assert (await rig.call("GET", f"/messages/{dead_letter}", token))[0] == status
    assert (await visitor.log_in(f" {token}\n")).status == status
    assert ("the private payload" in (await visitor.get()).text) == (status == 200)


async def test_the_cookie_holds_no_token_and_opens_no_route_of_the_api(rig, visitor):
    await rig.start("")
    for proto, is_secure in (("https", True), ("http", False)):
        options = {"headers": {"X-Forwarded-Proto": proto}, "allow_redirects": False}
        seen = await visitor.ask("POST", "login", data={"token": OPERATOR}, **options)
        cookie = seen.headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and OPERATOR not in cookie
        assert ("Secure" in cookie) == is_secure
    assert (await visitor.get()).status == 200
    assert (await visitor.get("v1/messages")).status == 401


async def test_a_link_logs_in_for_an_hour_and_a_login_lasts_30_days(rig, visitor, clock):
    await rig.start("")
    link = passes.link(rig.service.url, "operator", OPERATOR, clock.now_ms())
    assert OPERATOR not in link
    clock.skip(3_601)
    assert "has expired" in (await visitor.get(link)).text
    link = passes.link(rig.service.url, "operator", OPERATOR, clock.now_ms())
    assert (await visitor.get(link)).status == 200
    clock.skip(29 * 86_400)
    assert (await visitor.get()).status == 200
    clock.skip(2 * 86_400)
    assert (await visitor.get()).status == 401


def test_a_pass_serves_only_its_own_use_role_and_token():
    tokens, issued = {"operator": OPERATOR, "read": READ}, passes.issue("link", "read", READ, 0)
    assert passes.check("link", issued, tokens, 0).role == "read"
    assert not passes.check("session", issued, tokens, 0)
    assert not passes.check("link", issued, tokens | {"read": "changed"}, 0)
    assert not passes.check("link", issued.replace("read", "operator"), tokens, 0)
    assert not passes.check("link", issued.replace("3600", "9600", 1), tokens, 0)
    assert not passes.check("link", passes.issue("link", "operator", READ, 0), tokens, 0)
    assert not any(passes.check("link", odd, tokens, 0) for odd in ("", "read.", "read.x.\udc80"))


async def test_a_read_only_login_is_offered_nothing_and_can_do_nothing(rig, visitor, dead_letter):
    seen = await visitor.log_in(READ)
    assert "read-only" in seen.text and "/retry" not in seen.html
    assert "<textarea" not in (await visitor.get("chat")).html
    for path in (f"messages/{dead_letter}/retry", "chat", "schedules/run", "decisions/x/resolve"):
        refused = await visitor.press(path, text="hello")
        assert refused.status == 403 and "read-only" in refused.text
    assert await rig.states() == ["failed"] and len(rig.turns) == 1


async def test_a_form_must_come_from_this_login_and_this_origin(rig, visitor, dead_letter):
    earlier, path = (await visitor.log_in()).field("csrf"), f"messages/{dead_letter}/cancel"
    csrf = (await visitor.log_in()).field("csrf")
    for data, headers in (
        ({}, {}),
        ({"csrf": earlier}, {}),
        ({"csrf": csrf}, {"Origin": "http://127.0.0.1:1"}),
        ({"csrf": csrf}, {"Origin": "null"}),
        ({"csrf": csrf}, {"Host": "rebound.example"}),
    ):
        assert (await visitor.ask("POST", path, data=data, headers=headers)).status == 403
    assert (await visitor.get(path)).status == 405
    assert await rig.states() == ["failed"]
    assert "is cancelled" in (await visitor.press(path)).text
    assert "is cancelled" not in (await visitor.get()).text


async def test_a_login_leads_back_to_the_page_that_asked_and_never_elsewhere(rig, visitor):
    await rig.start("")
    asked = (await visitor.get("messages", q="a b")).field("back")
    elsewhere = ("//far.example", "https://far.example", "\\far.example", "../x", "a\r\nX: y", "é")
    for back, location in ((asked, "./messages?q=a+b"), *((each, "./") for each in elsewhere)):
        data = {"token": OPERATOR, "back": back}
        seen = await visitor.ask("POST", "login", data=data, allow_redirects=False)
        assert (seen.status, seen.headers["Location"]) == (303, location)


async def test_logging_out_ends_it(rig, visitor):
    await rig.start("")
    await visitor.log_in()
    assert (await visitor.press("logout")).status == 401


async def test_pages_run_only_our_own_files_and_are_never_cached(rig, visitor):
    await rig.start("")
    await visitor.log_in()
    seen = await visitor.get("chat")
    policy = seen.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and seen.headers["Cache-Control"] == "no-store"
    assets = re.findall(r'<(?:script|link) [^>]*(?:src|href)="([^"]+)"', seen.html)
    assert len(assets) == 4 and all(each.startswith("./static/") for each in assets)
    assert {(await visitor.get(each[2:])).status for each in assets} == {200}
    assert (await visitor.get("static/..%2Fsite.py")).status == 404


async def test_a_form_that_cannot_be_read_is_refused_with_its_cause(rig, visitor):
    await rig.start("")
    await visitor.log_in()
    for path in ("login", "chat"):
        for body in (b"\xff", b"text=%ff", b"a=1&" * 50):
            seen = await visitor.ask("POST", path, data=body)
            assert seen.status == 400 and "form cannot be read" in seen.text
