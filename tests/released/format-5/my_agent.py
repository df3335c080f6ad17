import midwatch


@midwatch.gated
def refund(usd: int) -> str:
    return f"refunded {usd}"


def reply(turn):
    if turn.text == "fail":
        raise RuntimeError("broken")
    if turn.text == "refund":
        return refund(5)
    if turn.text == "hush":
        return midwatch.Silence("asked to")
    return midwatch.Reply(f"{len(turn.history)} before: {turn.text}", turn.attachments)
