"""Parts what somebody has just written from the history that their mail program put below it."""

import re

_OUTLOOK = re.compile(
    r"^(?:-{3,} ?Original Message ?-{3,}$"
    r"|(?:_{10,}\n+)?(?:From|Von|De|Van|Da|发件人|差出人) ?[:\uff1a].+\n"
    r"(?:Sent|Date|Gesendet|Envoyé|Enviado(?: el)?|Verzonden|Inviato|发送时间|送信日時)"
    r" ?[:\uff1a])",
    re.M | re.I,
)
_DATED = re.compile(r"\d[:.]\d\d|\b20\d\d|@")


def split(text: str) -> tuple[str, str]:
    """Answers between quoted lines need those lines, so only a quotation at the end is parted."""
    if found := _OUTLOOK.search(text):
        fresh, quoted = text[: found.start()], text[found.start() :]
    else:
        fresh, quoted = _at_marks(text.split("\n"))
    return (fresh.rstrip(), quoted.strip()) if fresh.strip() and quoted else (text, "")


def _at_marks(lines: list[str]) -> tuple[str, str]:
    start = end = max((at + 1 for at, line in enumerate(lines) if line[:1] == ">"), default=0)
    below = "\n".join(lines[end:]).strip()
    if not end or (below and not re.match(r"-- ?\n", below)):  # more than a signature
        return "", ""
    while start and (lines[start - 1][:1] == ">" or not lines[start - 1].strip()):
        start -= 1
    quoted = "\n".join(re.sub(r"^> ?", "", line) for line in lines[start:end])
    fresh = "\n".join(lines[: start - _attribution(lines[:start])]).rstrip()
    return f"{fresh}\n\n{below}" if fresh else "", quoted


def _attribution(lines: list[str]) -> int:
    """How many of the last lines say "On Monday, Ann wrote:", in whatever language."""
    if not lines or not lines[-1].rstrip().endswith((":", "\uff1a")):
        return 0
    if len(lines) > 1 and lines[-2].startswith("On ") and not lines[-1].startswith("On "):
        return 2 if _DATED.search(lines[-2]) and lines[-1].endswith("wrote:") else 0
    return 1 if _DATED.search(lines[-1]) else 0
