"""The `sql` kind: what a query gives. No row, or NULL, is a failure."""

import math
from decimal import Decimal
from typing import Annotated

from msgspec.structs import replace

from midwatch.core.config import Text
from midwatch.core.expressions import Variables, show
from midwatch.core.secrets import excerpt
from midwatch.witness.checks import conditions, rows
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Pin, Stamped
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Result

_VARIABLES: Variables = {"value": object, "row": object, "rows": object}
_MOST_ROWS = 1_000


class SqlCheck(Stamped, frozen=True, kw_only=True):
    database: rows.Database
    query: Text
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    @property
    def subject(self) -> str:
        return rows.footprint(self.database).target

    def footprint(self) -> Footprint:
        return replace(
            rows.footprint(self.database),
            target=f"{self.subject}: {excerpt(self.query)}",  # another table, another zone
            deadline_s=self.fresh_s or 0,
            bounded=bool(self.fresh_s) or conditions.caps(self.expect, "row", "rows"),
        )

    async def observe(self, look: Look, result: Result) -> None:
        every_row = "rows" in conditions.names(*self.expect)
        most = _MOST_ROWS if every_row else 1
        found = await rows.select(self.database, self.query, most, self.patience_s)
        if not found.values or not found.values[0]:
            raise Fault("empty-result", "the query gives no row", self.query)
        if (value := found.values[0][0]) is None:
            raise Fault("empty-result", "the query gives NULL", self.query)
        if value == "" and not self.expect:
            raise Fault("empty-result", "the query gives an empty text", self.query)
        if found.more and every_row:
            raise CannotTell(f"the query gives more than {_MOST_ROWS:,} rows. Aggregate them.")
        if found.more and (self.fresh_s or self.expect):
            result.advice.append("Its query gives several rows, and only the first is judged.")
        result.summary = f"the value is {show(value)}"
        if self.fresh_s:
            self.judge_stamp(value, look.recall(Pin), look, result, found.written_ms)
        elif type(value) in (int, float, Decimal) and math.isfinite(number := float(str(value))):
            result.value = number
        records = found.records()
        values = {"value": value, "row": records[0], "rows": records}
        conditions.judge(self.expect, values, look, self.subject, result)
