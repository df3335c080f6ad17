"""An imitation of GitHub's API, with the habits that trip its clients."""

import base64
import hashlib
import json
import re
from collections import deque
from email.utils import format_datetime

from aiohttp import web

from midwatch.core.clock import instant
from tests.radar.rows import stamp
from tests.support.server import FakeServer

TOKEN = "token-of-the-test"
_ID = "repositories/42"
_DEEPEST_ROW = 1_000
_TOO_DEEP = "Pagination with the page parameter is not supported for large datasets"
_ROUTE = re.compile(rf"(?:/api/v3)?/({_ID}|repos/[^/]+/[^/]+)/issues(?:/(\d+))?")


def refusal(status, message, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response({"message": message}, status=status, headers=headers)


class FakeGitHub(FakeServer):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.skew_s = clock, 0
        self.name, self.old_names = "acme/agent", set()
        self.rows = {}
        self.deleted, self.transferred = set(), {}
        self.links, self.closings = {}, {}  # by number: states of PRs; a ClosedEvent
        self.page_rows = 100  # the most that it gives
        self.has_cursors = self.has_graphql = True
        self.remaining, self._reset_s = 5_000, None
        self.script = deque()  # for each next request: None, or a function that may answer it
        self.requests, self.statuses = [], []

    def add(self, *rows):
        self.rows |= {row["number"]: dict(row) for row in rows}

    def now(self):
        return instant(self.clock.now_ms() + self.skew_s * 1000)

    def edit(self, number, **fields):
        self.rows[number] |= fields | {"updated_at": stamp(self.now())}

    def close(self, number):
        self.edit(number, state="closed", closed_at=stamp(self.now()), state_reason="completed")

    async def handle(self, request):
        self.requests.append(request)
        step = self.script.popleft() if self.script else None
        response = step(request) if step else None
        if response is None:
            response = await self._answer(request)
        response.headers["Date"] = format_datetime(self.now(), usegmt=True)
        self.statuses.append(response.status)
        return response

    async def _answer(self, request):
        sent = request.headers.get("Authorization")
        is_graphql = request.path in ("/graphql", "/api/graphql") and self.has_graphql
        if sent not in (None, f"Bearer {TOKEN}") or (is_graphql and not sent):
            return refusal(401, "Bad credentials")
        if (limited := self._limited(is_graphql)) is not None:
            return limited
        if is_graphql:
            return self._graphql(await request.json())
        if not (route := _ROUTE.fullmatch(request.path)):
            return refusal(404, "Not Found")
        name = route[1].removeprefix("repos/").lower()
        if name in self.old_names:
            return self._moved(request.url.with_path(request.path.replace(route[1], _ID)), request)
        if name not in (self.name, _ID):
            return refusal(404, "Not Found")
        return self._one(request, int(route[2])) if route[2] else self._list(request, route[1])

    def _limited(self, is_graphql):
        now_s = int(self.now().timestamp())
        if self._reset_s and now_s >= self._reset_s:
            self.remaining, self._reset_s = 5_000, None
        if self.remaining:
            self.remaining -= 1
            return None
        self._reset_s = self._reset_s or now_s + 3_600
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(self._reset_s)}
        if is_graphql:
            error = {"type": "RATE_LIMITED", "message": "API rate limit exceeded"}
            return web.json_response({"errors": [error]}, headers=headers)
        return refusal(403, "API rate limit exceeded", **headers)

    def _moved(self, url, request):
        return refusal(301, "Moved Permanently", Location=url.with_query(request.query))

    def _one(self, request, number):
        if number in self.deleted:
            return refusal(410, "This issue was deleted")
        if number in self.transferred:
            return self._moved(request.url.parent / str(self.transferred[number]), request)
        row = self.rows.get(number)
        return web.json_response(row) if row else refusal(404, "Not Found")

    def _list(self, request, where):
        query = request.query
        size = min(int(query.get("per_page", 30)), self.page_rows)
        page, is_falling = int(query.get("page", 1)), query.get("direction", "desc") == "desc"

        def place(row):
            return [row[f"{query.get('sort', 'created')}_at"], row["number"]]

        rows = [
            row
            for row in sorted(self.rows.values(), key=place, reverse=is_falling)
            if query.get("state", "open") in ("all", row["state"])
            and row["updated_at"] >= query.get("since", "")
            and row["number"] not in self.deleted
        ]
        if "after" in query:
            last = json.loads(base64.b64decode(query["after"]))
            rows = [row for row in rows if (place(row) < last if is_falling else place(row) > last)]
        elif page * size > _DEEPEST_ROW:
            return refusal(422, _TOO_DEEP)
        else:
            rows = rows[(page - 1) * size :]
        body = json.dumps(rows[:size])
        headers = {"ETag": f'W/"{hashlib.sha256(body.encode()).hexdigest()}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            self.remaining += 1
            return web.Response(status=304, headers=headers)
        if len(rows) > size:
            url = request.url.with_path(request.path.replace(where, _ID)).with_query(query)
            cursor = base64.b64encode(json.dumps(place(rows[size - 1])).encode()).decode()
            url %= {"page": page + 1} | ({"after": cursor} if self.has_cursors else {})
            headers["Link"] = f'<{request.url}>; rel="prev", <{url}>; rel="next"'
        return web.json_response(text=body, headers=headers)

    def _graphql(self, asked):
        if "{owner}/{name}".format(**asked["variables"]) != self.name:
            return web.json_response({"data": {"repository": None}, "errors": [{"message": "?"}]})
        nodes = {}
        for alias, digits in re.findall(r"(\w+): issue\(number: (\d+)\)", asked["query"]):
            states, closing = self.links.get(int(digits), ()), self.closings.get(int(digits))
            nodes[alias] = {
                "closedByPullRequestsReferences": {"nodes": [{"state": each} for each in states]},
                "timelineItems": {"nodes": [closing] if closing else []},
            }
            nodes[alias] = None if int(digits) in self.deleted else nodes[alias]
        return web.json_response({"data": {"repository": nodes}})
