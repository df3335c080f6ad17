"""The `prometheus` kind: the series of a PromQL query, or of one metric on a /metrics page."""

import math
import re
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from midwatch.core import config
from midwatch.core.config import Text
from midwatch.core.expressions import Variables
from midwatch.core.secrets import excerpt
from midwatch.witness.checks import asking, conditions, texts, web
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Pin, Stamped
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Finding, Result

_VARIABLES: Variables = {"value": object, "labels": object}
_MOST_SERIES = 1_000
_MOST_FINDINGS = 200
_API = "/api/v1/query"


def _metric(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_:][\w:]*", found := config.text(value), re.ASCII):
        raise ValueError('must be only a name. Choose its series with labels = { job = "api" }')
    return found


class _Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float

    def __str__(self) -> str:
        labels = ",".join(f'{name}="{value}"' for name, value in sorted(self.labels.items()))
        return f"{self.name}{{{labels}}}" if labels else self.name


class PrometheusCheck(Stamped, frozen=True, kw_only=True):
    url: Annotated[str, asking.address]
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    query: Text | None = None
    metric: Annotated[str, _metric] | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        asking.vet(self.url, self.headers)
        if bool(self.query) == bool(self.metric):
            raise ValueError("give either `query`, for a server, or `metric`, for a /metrics page")

    @property
    def subject(self) -> str:
        return f"{excerpt(self.query or self.metric or '')} at {web.shown(self.url)}"

    def footprint(self) -> Footprint:
        filtered = re.search("<|==", self.query or "") and "bool" not in (self.query or "")
        return Footprint(
            target=self.subject,
            host=web.remote_host(self.url),
            credentials=asking.credentials(self.url, self.headers),
            deadline_s=self.fresh_s or 0,
            bounded=bool(self.fresh_s or filtered) or conditions.caps(self.expect),
        )

    async def observe(self, look: Look, result: Result) -> None:
        found = await (self._ask(self.query, result) if self.query else self._scrape())
        chosen = [series for series in found if self.labels.items() <= series.labels.items()]
        if not chosen:
            others = f"there are only others, such as {found[0]}" if found else ""
            raise Fault("empty-result", "it has no series", others)
        if len(chosen) > _MOST_SERIES:
            raise CannotTell(f"it has more than {_MOST_SERIES:,} series. Aggregate or choose them.")
        numbers = [series.value for series in chosen if math.isfinite(series.value)]
        result.value = max(numbers, default=None)
        result.summary = f"{len(chosen):,} series" + (
            f", up to {result.value:g}" if numbers else ""
        )
        for series in chosen:
            self._judge(series, look, result)
        if (more := len(result.findings) - _MOST_FINDINGS) > 0:
            rest = f"{more:,} more series fail"
            result.findings[_MOST_FINDINGS:] = [_failed(self.subject, rest)]
        if self.fresh_s and numbers:
            self.judge_stamp(min(numbers), Pin(), look, result)

    def _judge(self, series: _Series, look: Look, result: Result) -> None:
        subject = f"{series} at {web.shown(self.url)}"
        # `value != 0` is true of NaN, and no instant is infinite.
        if math.isnan(series.value) or (self.fresh_s and math.isinf(series.value)):
            said = "NaN" if math.isnan(series.value) else "infinite"
            result.findings.append(_failed(subject, f"its value is {said}"))
        else:
            values = {"value": series.value, "labels": series.labels}
            conditions.judge(self.expect, values, look, subject, result)

    async def _ask(self, query: str, result: Result) -> list[_Series]:
        parts = urlsplit(self.url)
        url = parts._replace(path=parts.path.rstrip("/").removesuffix(_API) + _API).geturl()
        asked = asking.with_parameter(url, "query", query)
        got = await asking.get(asked, self.headers, self.patience_s)
        answer: Any = texts.json(texts.decode(got.body, got.charset))
        if isinstance(answer, dict) and answer.get("status") == "error":
            raise Fault("query-failed", f"the query fails: {answer.get('error')}", query)
        if not asking.succeeded(got) or not isinstance(answer, dict):
            answer = texts.required_json(asking.text_of(got))
        try:
            found = _series_in(answer["data"], excerpt(query))
        except (LookupError, TypeError, ValueError):
            raise Fault("malformed", "it is no Prometheus answer", excerpt(got.body)) from None
        if answer.get("warnings"):
            result.doubt(f"the server warns that its answer may be off: {answer['warnings']}")
        return found

    async def _scrape(self) -> list[_Series]:
        from prometheus_client.parser import text_string_to_metric_families

        page = asking.text_of(await asking.get(self.url, self.headers, self.patience_s))
        # Only its own lines: a page can have thousands, and the parser is slow.
        lines = re.findall(rf"^[ \t]*({self.metric}[{{ \t][^\r\n]*)", page, re.M)
        try:
            families = text_string_to_metric_families("\n".join(lines[: 20 * _MOST_SERIES]))
            samples = [sample for family in families for sample in family.samples]
        except (ValueError, IndexError) as error:
            raise Fault("malformed", f"its lines cannot be read: {error}", lines[-1]) from None
        if len(samples) < len(lines):
            raise CannotTell(f"only {len(samples):,} of its {len(lines):,} series could be read")
        return [_Series(sample.name, sample.labels, float(sample.value)) for sample in samples]


def _series_in(data: Any, query: str) -> list[_Series]:
    if data["resultType"] == "scalar":
        return [_Series(query, {}, float(data["result"][1]))]
    if data["resultType"] != "vector" or any("histogram" in item for item in data["result"]):
        detail = "the query must give one number a series. Wrap it in a function such as rate()."
        raise Fault("query-failed", detail, f"it gives a {data['resultType']}")
    found = []
    for item in data["result"]:
        labels = dict(item["metric"])
        found.append(_Series(labels.pop("__name__", query), labels, float(item["value"][1])))
    return found


def _failed(subject: str, detail: str) -> Finding:
    action = "Look at the series in Prometheus, and at what exports it."
    return Finding(code="condition-failed", subject=subject, detail=detail, action=action)
