"""Whether our own mail server vouches for a From line (RFC 8601).

A sender can write Authentication-Results too, but only below the one that our server adds.
"""

import re

from midwatch.channels.email.addresses import domain

_TOKEN = re.compile(r'\\.|[()";]|[^\\()";]+|\\', re.S)
_PAIR = re.compile(r"(?<!\S)([\w./-]+) ?= ?(\S+)")
_DOMAIN = re.compile(r"[\w.@+-]+")


def doubt(topmost: str | None, sender: str, trusted: str, key: str) -> str | None:
    """Why the sender is not to be believed, and the remedy. `key` names `trusted` in the config."""
    if topmost is None:
        return (
            "the mail has no Authentication-Results header. Have your mail server check DKIM "
            f"and DMARC, for local senders too, and put the name that it signs with in {key}"
        )
    first, *results = _clauses(topmost.lower())
    if (server := "".join(first.split()[:1])) != trusted:
        return (
            f"its topmost Authentication-Results header is from {server[:80]!r}, not {trusted!r}. "
            f"If that is your own mail server, put it in {key}"
        )
    if any(_vouches(result, domain(sender)) for result in results):
        return None
    return (
        f"{trusted} found neither a DMARC pass nor a DKIM pass for {domain(sender)}. "
        "Unless the mail is forged, that domain must sign its mail with DKIM or publish DMARC"
    )


def _vouches(result: str, claimed: str) -> bool:
    pairs = _PAIR.findall(" ".join(result.split()))
    if not pairs or pairs[0][1] != "pass" or len(facts := dict(pairs)) < len(pairs):
        return False
    method = pairs[0][0].partition("/")[0]
    if method == "dmarc":
        return domain(facts.get("header.from", "")) == claimed
    signer = facts.get("header.d") or domain(facts.get("header.i", ""))
    return method == "dkim" and signer == claimed


def _clauses(header: str) -> list[str]:
    """Without comments and quoted text, where a server repeats what the sender has told it."""
    clauses, depth = [""], 0
    quoted: str | None = None
    for token in _TOKEN.findall(header):
        if quoted is not None and token == '"':
            clauses[-1] += quoted if _DOMAIN.fullmatch(quoted) else "?"
            quoted = None
        elif quoted is not None:
            quoted += token
        elif token in "()":
            depth += 1 if token == "(" else -1
            clauses[-1] += " "
            if depth < 0:
                break
        elif depth:
            continue
        elif token == '"':
            quoted = ""
        elif token == ";":
            clauses.append("")
        else:
            clauses[-1] += token
    return clauses if depth == 0 and quoted is None else clauses[:1]
