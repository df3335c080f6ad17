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
    if turn.text == "notes":
        return turn.notes
    if turn.text == "remind me":
        midwatch.schedule("reminder", "Water the plants", every="3650d")
    return midwatch.Reply(f"{len(turn.history)} before: {turn.text}", turn.attachments)


def remember(notes, exchanges):
    wishes = [each.text for each in exchanges if each.text.startswith("Remember")]
    return "\n".join([notes, *wishes]) if wishes else "NO_REPLY"
