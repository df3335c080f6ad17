"""The `http` kind: a page's status and its content. A 200 alone proves little."""

import re
from typing import Annotated

import msgspec

from midwatch.core.clock import spoken
from midwatch.core.expressions import Expression, Variables
from midwatch.core.threads import in_thread
from midwatch.witness.checks import asking, browser, conditions, freshness, texts, web
from midwatch.witness.checks.base import Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Pin, Stamped
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Result

_VARIABLES: Variables = {
    "status": int,
    "body": str,
    "text": str,
    "json": object,
    "headers": object,
    "age_s": object,
    "url": str,
}
_OLD_COPY_S = 3_600
_JSON_TYPE = re.compile(r"\s*\w+/([\w.-]+\+)?json\s*(;|$)", re.I)
_WANTS_NO_BODY = re.compile(r"""body *== *(''|"")""")


class HttpCheck(Stamped, frozen=True, kw_only=True):
    url: Annotated[str, asking.address]
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    redirects: bool = True
    browser: bool = False
    at: Annotated[Expression, conditions.picker(_VARIABLES)] | None = None
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        asking.vet(self.url, self.headers)
        freshness.needs_fresh(self, self.at)
        if self.browser and (self.headers or not self.redirects):
            raise ValueError("a browser sends no `headers`, and always follows redirects")

    @property
    def subject(self) -> str:
        return web.shown(self.url)

    def footprint(self) -> Footprint:
        return Footprint(
            target=self.subject,
            host=web.remote_host(self.url),
            credentials=asking.credentials(self.url, self.headers),
            deadline_s=self.fresh_s or 0,
        )

    async def observe(self, look: Look, result: Result) -> None:
        began = look.clock.monotonic()
        got = await asking.get(self.url, self.headers, self.patience_s, redirects=self.redirects)
        result.summary = f"status {got.status}, {len(got.body):,} bytes"
        large = len(got.body) > conditions.INLINE_CHARS
        values = await in_thread(self._read, got) if large else self._read(got)
        if self.browser and asking.succeeded(got):
            left_s = self.patience_s - (look.clock.monotonic() - began)
            values |= await self._render(left_s)
        await conditions.judge_aside(self.expect, values, look, self.subject, result)
        if not self.fresh_s and (age_s := _age_s(got) or 0) > _OLD_COPY_S:
            old = f"A cache answered with a copy that is {spoken(age_s)} old"
            result.advice.append(f"{old}. Set `fresh` if that is a failure.")
        if self.fresh_s and asking.succeeded(got):
            self._judge_freshness(got, values, look, result)
        elif self.fresh_s:
            result.doubt(f"a page with status {got.status} has no age", "stale", "bad-instant")

    def _read(self, got: web.Fetched) -> dict[str, object]:
        wanted = conditions.names(*self.expect, self.at)
        any_status = "status" in conditions.names(*self.expect)  # then the conditions decide
        body = texts.decode(got.body, got.charset) if any_status else asking.text_of(got)
        values: dict[str, object] = {
            "status": got.status,
            "body": body,
            "headers": got.headers,
            "age_s": _age_s(got) or 0,
            "url": web.shown(got.url),
        }
        bodiless = (any_status and got.status == 204) or any(
            _WANTS_NO_BODY.fullmatch(condition.source) for condition in self.expect
        )
        if asking.succeeded(got) and not bodiless:
            if body.strip() in ("", "null"):
                evidence = f"status {got.status}, and the body is {body.strip() or 'empty'}"
                raise Fault("empty-result", "it reports success, and holds nothing", evidence)
            if "json" in wanted or _JSON_TYPE.match(got.headers.get("content-type", "")):
                values["json"] = texts.required_json(body)
        elif "json" in wanted:
            values["json"] = texts.json(body)
        if "text" in wanted and not self.browser:
            values["text"] = texts.words(body)
        return values

    async def _render(self, within_s: float) -> dict[str, object]:
        page = await browser.render(self.url, within_s)
        if not (text := texts.words(page)):
            raise Fault("empty-result", "a browser shows no text on it", page)
        return {"body": page, "text": text}

    def _judge_freshness(
        self, got: web.Fetched, values: dict[str, object], look: Look, result: Result
    ) -> None:
        if self.at:
            self.judge_pick(self.at, values, look.recall(Pin), look, result)
        elif "last-modified" in got.headers:
            self.judge_stamp(got.headers["last-modified"], look.recall(Pin), look, result)
        elif (age_s := _age_s(got)) is not None and self.fresh_s and age_s > self.fresh_s:
            # A cache's copy can prove the page old. A young copy may still hold old content.
            at_ms = look.clock.now_ms() - age_s * 1000
            self.judge_age(at_ms, "the cached copy", f"Age: {age_s}", look, result)
        else:
            said = "it has no Last-Modified header. Pick an instant from its content with `at`."
            result.doubt(said, "stale", "bad-instant")


def _age_s(got: web.Fetched) -> int | None:
    found = re.match(r"[0-9]{1,10}", got.headers.get("age", ""))
    return int(found[0]) if found else None
