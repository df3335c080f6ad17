"""A person without a browser, and a gateway in which every page has something to show."""

import re
from html import unescape
from typing import NamedTuple

import aiohttp

from midwatch import Attachment, Reply, Silence
from tests.gate import support as gating
from tests.meter import support as metering
from tests.support.rig import OPERATOR, for_ever

HOSTILE = "<script>alert(1)</script>\"'><img src=x onerror=alert(1)>{{7*7}}"
GATEWAY_PAGES = ("", "attention", "messages", "chat", "approvals", "schedules", "lanes", "spend")
WITNESS_PAGES = ("", "checks", "roles")


class Seen(NamedTuple):
    status: int
    html: str
    headers: object

    @property
    def text(self):
        return " ".join(unescape(re.sub(r"<[^>]+>", " ", self.html)).split())

    def field(self, name):
        return unescape(re.search(f'name="{name}" value="([^"]*)"', self.html)[1])

    @property
    def rows(self):
        return re.findall(r'id="row-(\w+)"', self.html)

    def link(self, words):
        found = re.search(f'<a href="\\./([^"]*)"[^>]*>{words}', self.html)
        return found and unescape(found[1])


class Visitor:
    def __init__(self, rig):
        self.rig = rig
        self.http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))

    async def ask(self, method, path, **options):
        url = path if "://" in path else f"{self.rig.service.url}/{path}"
        async with self.http.request(method, url, **options) as response:
            return Seen(response.status, await response.text(), response.headers)

    async def get(self, path="", **query):
        return await self.ask("GET", path, params=query)

    async def log_in(self, token=OPERATOR):
        return await self.ask("POST", "login", data={"token": token})

    async def press(self, path, **fields):
        csrf = (await self.get()).field("csrf")
        return await self.ask("POST", path, data={"csrf": csrf} | fields)


async def busy(rig, provider, extra="", top=""):
    """Gives the ids of its messages. `extra` is added to all that users and models write."""
    gate, meter = gating.Site(rig), metering.Site(rig, provider)

    async def reply(turn):
        if turn.text.startswith("Refund"):
            await gate.call("look_up" + extra, turn, order="A-1042" + extra)
            await gate.call("refund", turn, order="A-1042" + extra, amount=320)
        elif turn.text.startswith("Book"):
            raise RuntimeError("the calendar answered 500" + extra)
        elif turn.text.startswith("Thanks"):
            return Silence("it needs no answer" + extra)
        elif turn.text.startswith("Summarise"):
            await for_ever()
        await gate.call("look_up" + extra, turn, order="A-977")
        file = Attachment("label.pdf" + extra.replace("/", ""), b"%PDF")
        return Reply("It left the depot this morning, and is due tomorrow." + extra, [file])

    rig.reply = reply
    (rig.folder / "policy.toml").write_text(gating.REFUNDS)
    await rig.start(
        f'{top}\nturns.attempts = 1\n[gate]\npolicy = "policy.toml"\n{gating.APPROVER}\n'
        f'[models]\nup = {{ upstream = "{provider.url}", daily_budget_usd = 0.5 }}\n'
    )
    ids = {}
    for name, text, chat in (
        ("answered", "Where is my parcel?", "web"),
        ("silent", "Thanks!", "support-17" + extra),
        ("held", "Refund order A-1042, please.", "support-23" + extra),
        ("failed", "Book a collection for Friday.", "web"),
    ):
        ids[name] = (await rig.ask(text + extra, chat, sender="4471" + extra)).id
    ids["running"] = await rig.submit("Summarise the week." + extra, "reports" + extra)
    unsure = await gate.ask("refund", order="B-7" + extra, amount=15)
    await gate.report(unsure, unknown="the connection was cut" + extra)
    ids["effect"] = unsure["id"]
    job = {"name": "digest", "cron": "0 9 * * *", "prompt": "Any news?" + extra, "to": "web"}
    assert (await rig.call("POST", "/v1/schedules", json=job))[0] == 200
    talk = await metering.Talk(meter, named="support-17" + extra).turns(3)
    talk.system[0] = "It is now 09:41. " + talk.system[0]
    await talk.turns(2)
    await meter.report()
    return ids
