"""A LangGraph agent that can come back later. The gateway has the history: no checkpointer."""

import json
import operator
import os
from typing import Annotated, TypedDict

from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import END, START, StateGraph
from openai import OpenAI

import midwatch

TOOLS = {"follow_up": midwatch.follow_up}
client = OpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ.get("MODEL_KEY", "none"))


class State(TypedDict):
    messages: Annotated[list[dict], operator.add]


def think(state: State) -> State:
    completion = client.chat.completions.create(
        model=os.environ["MODEL"],
        messages=state["messages"],
        tools=[convert_to_openai_tool(tool) for tool in TOOLS.values()],
    )
    return {"messages": [completion.choices[0].message.model_dump(exclude_none=True)]}


def act(state: State) -> State:
    results = []
    for call in state["messages"][-1]["tool_calls"]:
        try:
            said = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        except (midwatch.InvalidInput, midwatch.Denied) as error:
            said = str(error)  # written for the model to read
        results.append({"role": "tool", "tool_call_id": call["id"], "content": said})
    return {"messages": results}


def after_thinking(state: State) -> str:
    return "act" if state["messages"][-1].get("tool_calls") else END


builder = StateGraph(State).add_node(think).add_node(act)
builder.add_edge(START, "think").add_conditional_edges("think", after_thinking)
graph = builder.add_edge("act", "think").compile()


def reply(turn: midwatch.Turn) -> str:
    said = [pair for e in turn.history for pair in (("user", e.text), ("assistant", e.reply))]
    messages = [{"role": r, "content": text} for r, text in (*said, ("user", turn.text)) if text]
    state = graph.invoke({"messages": messages}, {"recursion_limit": 20})
    return state["messages"][-1].get("content", "")
