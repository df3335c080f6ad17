"""An OpenAI-compatible endpoint that says back the last thing it was told."""

import asyncio
import json

from aiohttp import web

from tests.support.server import FakeServer


def completion(content, finish="stop", headers=None, **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}}
    body = {"id": "c", "object": "chat.completion", "choices": [choice | {"finish_reason": finish}]}
    return web.json_response(body | more, headers=headers)


def chunk(content=None, finish=None):
    delta = {"role": "assistant", "content": content} if content is not None else {}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}


def stream(*events):
    lines = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return web.Response(
        text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream"
    )


class FakeModel(FakeServer):
    """`answer(request, body)` gives text, or a whole response. It may be async."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self.headers = []
        self.answer = lambda request, body: f"re: {body['messages'][-1]['content']}"

    async def handle(self, request):
        if request.path != "/v1/chat/completions":
            return web.Response(status=404)
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        await self.notify()
        answer = self.answer(request, body)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        if not isinstance(answer, str):
            return answer
        if body.get("stream"):
            return stream(chunk(answer[:2]), chunk(answer[2:]), chunk(finish="stop"), "[DONE]")
        return completion(answer)
