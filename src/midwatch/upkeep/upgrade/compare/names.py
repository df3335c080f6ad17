"""Everything that the comparison takes from a name."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

# passing: may change or go. program: may be replaced, and so may a small version. copy: proves
# nothing, and may be replaced if that is surely what it is.
Role = Literal["data", "passing", "program", "version", "copy"]

_PASSING = re.compile(
    r"(^|/)(__pycache__|node_modules|site-packages|\.?(\w+[-_])?caches?(?!/scratch/)"
    r"|search[-_]?index|\.git(?!/HEAD$))/"
    r"|\.(py[co]|pid|lock|tmp|etag|faiss)$|\.log([.-][\d.-]+)?(\.gz)?$"
    r"|(^|[/._-])(cache|search[-_]?index)\.\w+$"
)
_PASSING_IN_HOMES = {
    "hermes": r"gateway_state\.json|channel_directory\.json|processes\.json|\.update_check"
    r"|\.clean_shutdown|\.skills_prompt_snapshot\.json|skills/\.bundled_manifest|cron/ticker_\w+",
    "openclaw": r"tmp/.*|update-check\.json|logs/config-health\.json",
    "midwatch": r"store\.json",
}
# Tables and fields that a program makes again, or in which it notes what it saw of its own files.
_BOOKKEEPING_IN_HOMES = {
    "openclaw": r"state/openclaw-quarantine\.sqlite:agent_integrity_verifications"
    r"|state/openclaw\.sqlite:(config_health_entries|agent_databases\.size_bytes"
    r"|schema_meta\.app_version|diagnostic_events\.\w+"
    r"|config_machine_state\.value_json\.index\.(?!installRecords)\w+)"
    r"|agents/[^/]+/agent/openclaw-agent\.sqlite:(memory_index_chunks\.embedding"
    r"|session_conversations\.route_context_json\.writeId)",
}
_PROGRAM = re.compile(
    r"\.(py|[cm]?js|ts|sh|rb|so[.\d]*|dll|dylib|exe|jar|wasm|whl|css|map)$"
    r"|(^|/)(s?bin/[^/.]+[.\d]*|(readme|changelog|license)(\.\w+)?"
    r"|requirements\.txt|package(-lock)?\.json|pyproject\.toml)$",
    re.IGNORECASE,
)
_VERSION_FILE = re.compile(
    r"(^|/)\.?((\w+[-_.])?version([-_]?info)?(\.\w+)?|(release|revision|build)(\.txt)?)$",
    re.IGNORECASE,
)
_COPY_WORD = (
    r"\.old($|[.\d-])|~$|(^|[/._-])"
    r"(bak|backups?|orig|snapshots|corrupt(ed)?|malformed|broken|trash|quarantined?|last-good)"
)
_COPY = re.compile(rf"{_COPY_WORD}($|[/._\d-])", re.IGNORECASE)
_SURE_COPY = re.compile(rf"{_COPY_WORD}($|[/.]|[_-]?\d)", re.IGNORECASE)
_CONFIG = re.compile(
    r"(config|settings|prefs|preferences|options|openclaw[^/]*\.json)[^/]*$"
    r"|\.(ya?ml|toml|json5|jsonc|ini|cfg)$|\.env(\.\w+)?$",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VERSIONS = re.compile(r"versions?|schema|migrations?")
_STAMPS = re.compile(
    r"version|ver|schema|revision|build|release|migrated|migration|upgraded"
    r"|updated|modified|touched|generated|last"
)
_CHURN = re.compile(r"next|status|state|pid|heartbeat|checksum|count|counter|attempts|expires")
_RETIRED = re.compile(r"legacy|deprecated|obsolete|retired|unused|old")
_SECRETS = re.compile(r"\w*(key|token|secret|password|credential)s?|pass(wd|phrase)?|pwd?|auth")
_PRIVATE = re.compile(r"url|uri|dsn|\w*hook|cookie|headers?|authorization|env|pin|salt|args")
_DERIVED = re.compile(r"fts|caches?|leases?|locks?|heartbeats?")
_INDEXES = re.compile(r"fts|search|index|idx|vec|trigram")
_EXPIRING = re.compile(
    r"queue|outbox|obligations|receipts|executions|runs|ingress|lifecycle|audit|logs?|nonces"
    r"|dedupe?|seen|pending|expiring|plugin|updates|calls|pauses|gaps"
)


def role(path: str) -> Role:
    if _PASSING.search(path):
        return "passing"
    if _COPY.search(path):
        return "copy"
    if _PROGRAM.search(path):
        return "program"
    return "version" if _VERSION_FILE.search(path) else "data"


def is_surely_a_copy(path: str) -> bool:
    """As backup-codes.txt and broken-links.md are not."""
    return bool(_SURE_COPY.search(path))


def passes_in_home(kind: str, path: str) -> bool:
    return bool(re.fullmatch(_PASSING_IN_HOMES[kind], path))


def is_bookkeeping(kind: str, path: str, key: Sequence[str]) -> bool:
    known = _BOOKKEEPING_IN_HOMES.get(kind)
    return bool(known and re.match(rf"({known})(\.|$)", f"{path}:{'.'.join(key)}"))


def is_config(path: str) -> bool:
    return bool(_CONFIG.search(path))


@lru_cache(maxsize=10_000)
def _has(words: re.Pattern[str], name: str) -> bool:
    return any(words.fullmatch(word.lower()) for word in _WORD.findall(name))


def is_stamp(above: str, name: str) -> bool:
    """What any upgrade may change: a version, or when and by what a thing was last written."""
    return (_has(_STAMPS, name) and "name" not in name.lower()) or _has(_VERSIONS, above)


def is_version(name: str) -> bool:
    return _has(_VERSIONS, name)


def is_churn(name: str) -> bool:
    """What a program keeps for itself about a record."""
    return _has(_CHURN, name) or is_retired(name)


def is_retired(name: str) -> bool:
    return _has(_RETIRED, name)


def is_id(name: str) -> bool:
    return name.lower() in ("id", "_id", "rowid", "uuid")


def may_hold_secret(name: str) -> bool:
    return _has(_SECRETS, name) or _has(_PRIVATE, name)


def is_derived(table: str, *, virtual: bool = False) -> bool:
    """A table that its owner can make again. A full-text one named `notes` is the only copy."""
    return _has(_INDEXES if virtual else _DERIVED, table) or "search_index" in table


def expires(table: str) -> bool:
    """A table that a running agent prunes."""
    return _has(_EXPIRING, table)
