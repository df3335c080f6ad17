"""In real Chromium. With MIDWATCH_SCREENSHOTS set to a folder, every page is saved there."""

import asyncio
import os
import re
import signal
import socket
from itertools import product

import pytest
from aiohttp import ClientSession, DummyCookieJar, web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import expect

from midwatch.core.clock import Clock
from midwatch.core.errors import StoreRefused
from midwatch.store import browsing
from tests.console.support import GATEWAY_PAGES, HOSTILE, WITNESS_PAGES, busy
from tests.gate.support import KEY
from tests.support.rig import OPERATOR, READ, failing, replies
from tests.support.witness import FakePager

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

AGENT = """
from pathlib import Path

def reply(turn):
    if turn.text == "hard" and not Path("mended").exists():
        raise RuntimeError("the calendar is down")
    return f"re: {turn.text}"
"""
BROKEN_STORAGE = {
    "full": "Storage.prototype.setItem = no",
    "forbidden": "for (const each of ['localStorage', 'sessionStorage'])"
    " Object.defineProperty(window, each, { get: no })",
}
GREEN = """() => [...document.querySelectorAll("body *")].filter(part => {
  const style = getComputedStyle(part);
  return part.checkVisibility() && [style.color, style.backgroundColor, style.fill].some(colour => {
    const [red, green, blue] = (colour.match(/\\d+/g) ?? []).map(Number);
    return green > red + 10 && green > blue + 10;
  });
}).length"""
IS_COVERED = """part => {
  const { x, y, width, height } = part.getBoundingClientRect();
  return !part.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""
SENT_BY_TWO_PRESSES = """button => {
  let sent = 0;
  addEventListener("submit", event => sent += !event.defaultPrevented);
  button.click();
  button.click();
  return sent;
}"""


async def log_in(browser, url, token=OPERATOR):
    page = await browser.new_page()
    await page.goto(url)
    await expect(page.get_by_label("token")).to_be_focused()
    await page.keyboard.type(token)
    await page.keyboard.press("Enter")
    await expect(page.locator("#verdict")).to_be_visible()
    await page.wait_for_load_state()  # by which time its scripts have run
    return page


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def shoot(page, name):
    """At both widths, light and dark; and nothing may need scrolling sideways."""
    for (size, width), scheme in product((("desktop", 1100), ("phone", 360)), ("light", "dark")):
        await page.set_viewport_size({"width": width, "height": 720})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("MIDWATCH_SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{size}-{scheme}.png", full_page=True)


@pytest.mark.timeout(180)
async def test_a_night_with_a_killed_gateway(browser, gateway):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gateway.configure("turns.attempts = 1", AGENT)
    config = gateway.folder / "gateway.toml"
    config.write_text(config.read_text().replace("127.0.0.1:0", f"127.0.0.1:{port}"))
    async with FakePager(Clock()) as pager:
        (gateway.folder / "witness.toml").write_text(
            'listen = "127.0.0.1:0"\n[[checks]]\nname = "gateway"\nkind = "midwatch"\n'
            f'home = "gateway-state"\nevery = "1s"\nfor = "1s"\n{pager.recipient("on-call")}'
        )
        await gateway.start("up")
        chat, watch = await browser.new_page(), await browser.new_page()
        for page, process in ((chat, "gateway"), (watch, "witness")):
            await page.goto((await gateway.logged(f"The {process}:", "/login")).split()[-1])
            assert "pass=" not in page.url

        await chat.get_by_role("link", name="Chat", exact=True).click()
        await say(chat, "hello")
        await expect(chat.locator("#log")).to_contain_text("re: hello")
        await expect(watch.locator("#verdict")).to_contain_text("OK.")
        assert await chat.evaluate(GREEN)

        gateway.process.kill()
        await expect(chat.get_by_role("alert")).to_contain_text("has lost its connection")
        assert not await chat.evaluate(GREEN) and (await chat.title()).startswith("Unknown")
        for text in ("while it is down", "hard"):
            await say(chat, text)
        await expect(chat.get_by_text("not stored yet")).to_have_count(2)
        await shoot(chat, "chat-lost")

        incident = watch.locator("article", has_text="process-dead")
        await expect(incident).to_contain_text("accepted a page for on-call")
        for path in WITNESS_PAGES[::-1]:
            await watch.goto(re.sub(r"\w*$", path, watch.url, count=1))
            await expect(watch.locator("main")).not_to_contain_text("is looking at")
            await shoot(watch, f"witness-{path or 'status'}")
        await incident.get_by_role("button", name="Acknowledge").press("Enter")
        await expect(incident).to_contain_text("Acknowledged by the operator")

        await chat.close()
        await gateway.start()
        chat = await browser.new_page()
        await chat.goto(f"{gateway.url}/chat")
        await expect(chat.locator("#log .state")).to_have_text(["✓ answered"] * 2 + ["✕ failed"])
        await expect(watch.locator("#past")).to_contain_text("process-dead")

        (gateway.folder / "mended").touch()
        await chat.get_by_role("link", name="Needs you 1").click()
        await chat.get_by_role("button", name="Retry").click()
        await expect(chat.locator("#verdict")).to_contain_text("OK.")
        stored = (await gateway.call("GET", "/v1/messages"))[1]
        assert [[part["text"] for part in each["replies"]] for each in stored] == [
            ["re: hello"],
            ["re: while it is down"],
            ["re: hard"],
        ]


async def test_a_frozen_gateway_does_not_stay_green(browser, gateway):
    await gateway.configure('agent.kind = "echo"').start()
    page = await log_in(browser, gateway.url)
    gateway.process.send_signal(signal.SIGSTOP)
    await expect(page.get_by_role("alert")).to_contain_text("has lost its connection")
    assert not await page.evaluate(GREEN)
    gateway.process.send_signal(signal.SIGCONT)
    await expect(page.locator("#verdict")).to_be_visible()


async def test_the_chat_neither_repeats_nor_loses(browser, real_rig):
    async def lose_the_answer(route):
        response = await route.fetch()
        await (
            route.abort() if route.request.method == "POST" else route.fulfill(response=response)
        )

    await real_rig.start("")
    page = await log_in(browser, real_rig.service.url + "/chat")
    await page.route("**/chat", lose_the_answer)
    await say(page, "only once")
    await expect(page.locator("#log")).to_contain_text("re: only once")
    await page.get_by_label("Message").fill("half a thought")
    await page.unroute_all(behavior="wait")
    await page.reload()
    await expect(page.locator("#unsent li")).to_have_count(0)
    await expect(page.get_by_label("Message")).to_have_value("half a thought")

    await say(page, "nul \0 in it")
    await expect(page.locator("#unsent")).to_contain_text("U+0000")
    await say(page, HOSTILE)
    await expect(page.locator("#log")).to_contain_text(f"re: {HOSTILE}")
    await page.get_by_role("button", name="Edit").click()
    await expect(page.get_by_label("Message")).to_have_value("nul \0 in it")
    assert [replies(each) for each in await real_rig.all()] == [
        ["re: only once"],
        [f"re: {HOSTILE}"],
    ]


async def test_an_update_keeps_the_focus_and_what_is_typed(browser, real_rig, provider):
    ids = await busy(real_rig, provider)
    page = await log_in(browser, real_rig.service.url + "/approvals", READ)
    await page.get_by_label("Your approver's key").press_sequentially(KEY)
    await page.keyboard.press("Enter")  # which approves nothing
    await real_rig.store.cancel(ids["failed"])
    await expect(page.get_by_role("link", name="Needs you 2")).to_be_visible()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator(".said")).to_have_text("refund is approved, by owner.")


async def test_a_button_that_has_just_moved_under_the_finger_is_not_pressed(browser, real_rig):
    real_rig.reply = failing
    await real_rig.start("turns.attempts = 1")
    meant = (await real_rig.ask("the one that is meant")).id
    page = await log_in(browser, real_rig.service.url + "/attention")
    aim = await page.get_by_role("button", name="Retry").bounding_box()
    await page.evaluate("performance.now = () => 0")  # so the press comes at once, on any machine
    other = (await real_rig.ask("another")).id
    await expect(page.locator("article")).to_have_count(2)
    await page.mouse.click(aim["x"] + 9, aim["y"] + 9)
    await expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    await page.evaluate("performance.now = () => 1000")
    real_rig.reply = lambda turn: "mended"
    await page.locator(f"#stuck-{meant}").get_by_role("button", name="Retry").click()
    await expect(page.locator(".said")).to_contain_text(meant)
    assert [turn.message_id for turn in real_rig.turns].count(other) == 1


async def test_a_form_goes_once_and_its_refusal_keeps_its_links(browser, real_rig):
    real_rig.reply = failing
    await real_rig.start("turns.attempts = 1")
    message = (await real_rig.ask("hello")).id
    page = await log_in(browser, real_rig.service.url)
    await page.route("**/retry", lambda route: route.continue_(post_data="csrf=stale"))
    assert await page.get_by_role("button", name="Retry").evaluate(SENT_BY_TWO_PRESSES) == 1
    await expect(page.locator("#error")).to_contain_text("from another login")
    await real_rig.store.cancel(message)
    await page.evaluate('document.dispatchEvent(new Event("refresh-wanted"))')
    await expect(page).to_have_title("OK · Not done · Midwatch gateway")
    assert await page.evaluate("document.forms.logout.action") == f"{real_rig.service.url}/logout"
    await page.get_by_role("link", name="Lanes").click()
    await expect(page).to_have_url(f"{real_rig.service.url}/lanes")


async def test_the_chat_s_form_covers_neither_a_refusal_nor_the_focus(browser, real_rig):
    await real_rig.start("")
    await asyncio.gather(*(real_rig.ask(f"number {n}", "web") for n in range(10)))
    page = await log_in(browser, real_rig.service.url + "/chat")
    await page.set_viewport_size({"width": 360, "height": 480})
    await say(page, "nul \0 in it")
    assert not await page.get_by_role("button", name="Edit").evaluate(IS_COVERED)
    await page.get_by_role("link", name="Spend").focus()
    for link in await page.locator("#log a").all():
        await page.keyboard.press("Tab")
        assert not await link.evaluate(IS_COVERED)


async def test_the_focus_stays_when_its_row_changes_places(browser, real_rig):
    async def turned_round(route):
        html = await (await route.fetch()).text()
        one, two = re.findall("<article.*?</article>", html, re.S)
        html = html.replace(two, "").replace(one, two + one)
        await route.fulfill(body=html, content_type="text/html")

    real_rig.reply = failing
    await real_rig.start("turns.attempts = 1")
    first = (await real_rig.ask("first")).id
    await real_rig.ask("second")
    page = await log_in(browser, real_rig.service.url + "/attention")
    await (retry := page.locator(f"#stuck-{first} .primary")).focus()
    await page.route("**/attention", turned_round)
    await expect(page.locator("article").first).to_have_id(f"stuck-{first}")
    assert await retry.evaluate("button => button === document.activeElement")
    await page.unroute_all(behavior="wait")


@pytest.mark.parametrize("storage", BROKEN_STORAGE)
async def test_the_chat_outlasts_an_outage_without_storage(browser, real_rig, storage):
    await real_rig.start("")
    await browser.add_init_script(
        f"const no = () => {{ throw Error() }}; {BROKEN_STORAGE[storage]}"
    )
    page = await log_in(browser, real_rig.service.url + "/chat")
    await page.route("**/chat", lambda route: route.abort())
    await say(page, "kept")
    await expect(page.locator("#unsent")).to_contain_text("Leave this page open")
    await page.unroute_all(behavior="wait")
    await expect(page.locator("#log")).to_contain_text("re: kept")


async def test_a_message_for_a_store_that_has_gone_is_offered_back(browser, real_rig):
    await real_rig.start("")
    page = await log_in(browser, real_rig.service.url + "/chat")
    await page.route("**/chat", lambda route: route.abort())
    await say(page, "for the old one")
    await expect(page.locator("#unsent")).to_contain_text("This browser keeps")
    await page.goto("about:blank")
    await page.unroute_all(behavior="wait")
    real_rig.store.id = "another"
    await page.goto(real_rig.service.url + "/chat")
    await expect(page.locator("#unsent")).to_contain_text("had another store")
    await page.get_by_role("button", name="Edit").click()
    await expect(page.get_by_label("Message")).to_have_value("for the old one")
    assert await real_rig.all() == []


async def test_behind_a_proxy_with_a_prefix_and_a_size_limit(browser, real_rig):
    async def pass_on(request):
        path = "/" + request.raw_path.split("/", 2)[2]
        options = {"headers": request.headers, "data": await request.read() or None}
        async with upstream.request(
            request.method, real_rig.service.url + path, allow_redirects=False, **options
        ) as got:
            return web.Response(status=got.status, headers=got.headers, body=await got.read())

    await real_rig.start("")
    app = web.Application(client_max_size=2_000)
    app.router.add_route("*", "/{prefix}/{path:.*}", pass_on)
    async with ClientSession(cookie_jar=DummyCookieJar()) as upstream, Server(app) as proxy:
        page = await log_in(browser, str(proxy.make_url("/one/chat")))
        assert await browser.cookies(str(proxy.make_url("/two/"))) == []
        await say(page, "long " * 1_000)
        await say(page, "short")
        await expect(page.locator("#log")).to_contain_text("re: short")
        await expect(page.locator("#unsent")).to_contain_text("error 413")
        await page.get_by_role("button", name="Log out").click()
        await expect(page.get_by_label("token")).to_be_visible()
        assert page.url.endswith("/one/") and await browser.cookies() == []


async def test_a_page_that_failed_to_load_comes_back_whole(browser, real_rig, monkeypatch):
    def refuse(*_):
        raise StoreRefused("the disk has gone")

    await real_rig.start("")
    with monkeypatch.context() as patch:
        patch.setattr(browsing, "chat", refuse)
        page = await log_in(browser, real_rig.service.url + "/chat")
        await expect(page.locator("#error")).to_contain_text("disk has gone")
    await expect(page.get_by_label("Message")).to_be_visible()


@pytest.mark.parametrize("extra", ["", "W" * 120])
async def test_every_page_fits_a_phone(browser, real_rig, provider, extra):
    ids, name = await busy(real_rig, provider, extra), "long-" * bool(extra)
    page = await browser.new_page()
    await page.goto(real_rig.service.url)
    await shoot(page, "login")
    page = await log_in(browser, real_rig.service.url)
    own = {f"message-{state}": f"messages/{ids[state]}" for state in ("answered", "held")}
    for label, path in ({path or "overview": path for path in GATEWAY_PAGES} | own).items():
        await page.goto(f"{real_rig.service.url}/{path}")
        await shoot(page, name + label)
