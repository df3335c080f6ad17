"""An MCP server, on the official SDK. Run as a program, it serves stdio."""

from typing import Annotated

import anyio
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

PNG = b"\x89PNG\r\n\x1a\n"


class Sure(BaseModel):
    sure: bool


class Shop:
    def __init__(self):
        self.ran = []
        self.hanging, self.given_up = anyio.Event(), anyio.Event()
        self.server = server = MCPServer("shop", instructions="Be kind.", log_level="CRITICAL")
        server.resource("shop://terms")(self.terms)
        server.prompt()(self.greet)
        for tool in (self.refund, self.look, self.hang, self.wire, self.confirm, self.restock):
            server.tool()(tool)
        server.tool(structured_output=False)(self.photo)

    def terms(self) -> str:
        return "No returns."

    def greet(self, name: str) -> str:
        return f"Hello, {name}"

    async def refund(
        self,
        order: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Order"})],
        amount: int,
        ctx: Context,
        idempotency_key: str = "",
    ) -> dict[str, str | int]:
        self.ran.append((idempotency_key, ctx.request_context.meta["midwatch/idempotency_key"]))
        await ctx.report_progress(1, 2)
        if order == "none":
            raise ToolError("no such order" + ", really" * 200 + ", at all")
        return {"refunded": order, "amount": amount}

    async def look(self, words: list[str]) -> list[str]:
        return words

    async def photo(self, order: str):
        self.ran.append(order)
        said, image = types.TextContent(text="The parcel"), Image(data=PNG, format="png")
        return types.CallToolResult(content=[said, image.to_image_content()], _meta={"shelf": 7})

    async def hang(self) -> str:
        self.hanging.set()
        try:
            await anyio.sleep_forever()
        finally:
            self.given_up.set()

    async def wire(self, amount: int, ctx: Context) -> str | types.InputRequiredResult:
        self.ran.append(ctx.request_context.meta["midwatch/idempotency_key"])
        if ctx.request_state == "asked":
            return f"wired {amount}: {ctx.input_responses['sure'].action}"
        form = types.ElicitRequestFormParams(
            message="Sure?", requested_schema=Sure.model_json_schema()
        )
        asking = {"sure": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=asking, request_state="asked")

    async def confirm(self, ctx: Context) -> str:
        return (await ctx.elicit("Sure?", Sure)).action

    async def restock(self, ctx: Context) -> str:
        await ctx.notify_tools_changed()
        return "restocked"


if __name__ == "__main__":
    Shop().server.run()
