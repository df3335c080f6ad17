"""A Pydantic AI agent that orders supplies through the gate, and sets its own schedules."""

import functools
import os

from pydantic_ai import Agent, ModelRequest, ModelResponse, ModelRetry, TextPart, ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import midwatch


@midwatch.gated(on_error=ToolFailed)  # the model reads a denial, and the turn goes on
def order(item: str, quantity: int, idempotency_key: str) -> str:
    """Order supplies for the office."""
    # Hand the key to the supplier here.
    return f"Ordered {quantity} of {item}, as order {idempotency_key[:8]}."


@functools.wraps(midwatch.schedule)  # its signature and docstring describe the tool
def schedule(*args, **kwargs) -> str:
    try:
        return midwatch.schedule(*args, **kwargs)
    except (midwatch.InvalidInput, midwatch.Denied) as error:
        raise ModelRetry(str(error)) from error


agent = Agent(
    OpenAIChatModel(os.environ["MODEL"], provider=OpenAIProvider(os.environ["MODEL_URL"])),
    instructions="You keep an office's pantry stocked. Be brief.",
    tools=[order, schedule],
)


async def reply(turn: midwatch.Turn) -> str:
    history: list[ModelRequest | ModelResponse] = []
    for earlier in turn.history:
        history.append(ModelRequest.user_text_prompt(earlier.text))
        if earlier.reply:
            history.append(ModelResponse([TextPart(earlier.reply)]))
    return (await agent.run(turn.text, message_history=history)).output
