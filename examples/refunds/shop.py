"""Two gated tools. In a real agent a model calls them, and reads their errors."""

import re

import midwatch


@midwatch.gated
def get_order(order_id: str) -> dict[str, object]:
    if order_id not in ("A1", "A2"):
        raise midwatch.ToolError(f"there is no order {order_id}")
    return {"customer": "terminal", "total": 300}


@midwatch.gated
def refund(order_id: str, amount: float, idempotency_key: str) -> dict[str, object]:
    # Hand the key to the payment provider here.
    return {"refund_id": f"R-{idempotency_key[:8]}", "amount": amount}


def reply(turn: midwatch.Turn) -> str:
    if not (asked := re.search(r"([A-Z]\d+)\D+(\d+(?:\.\d+)?)", turn.text)):
        return "Which order, and how much?"
    try:
        get_order(asked[1])
        return f"Refunded: {refund(asked[1], float(asked[2]))}"
    except midwatch.ToolError as error:
        return str(error)
