"""Everything that the comparison takes from a name."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

# passing: may change or go. program: may be replaced, and so may a small version. copy: proves
# nothing, and may be replaced if that is surely what it is.
Role = Literal["data", "passing", "program", "version", "copy"]
# bookkeeping: its program makes it again, and so it may always change. The others say what a
# running agent does to it. fixed: nothing. filled: anything but empty it. working: anything.
Habit = Literal["bookkeeping", "fixed", "filled", "working"]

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
_SHARED, _AGENT = r"state/openclaw\.sqlite", r"agents/[^/]+/agent/openclaw-agent\.sqlite"
# Tables and fields, as FILE:KEY. A pattern covers all that is below it; the first to fit counts.
_HABITS_IN_HOMES: dict[str, dict[Habit, str]] = {
    "openclaw": {
        "bookkeeping": r"state/openclaw-quarantine\.sqlite:agent_integrity_verifications"
        rf"|{_SHARED}:(config_health_entries|agent_databases\.size_bytes"
        r"|schema_meta\.app_version|diagnostic_events\.\w+"
        r"|config_machine_state\.value_json\.index\.(?!installRecords)\w+)"
        rf"|{_AGENT}:(memory_index_chunks\.embedding"
        r"|session_nodes\.entry_json\.channel"  # /compact copies it from `delivery`
        r"|session_conversations\.route_context_json\.writeId)",
        "fixed": rf"{_SHARED}:(device_identities|channel_pairing_allow_entries\.entry"
        r"|plugin_binding_approvals\.\w+_id)"
        rf"|{_AGENT}:(transcript_events\.event_(json|zstd)|session_nodes\.session_key"
        r"|session_windows\.session_id)",
        "filled": rf"{_SHARED}:(secret_store_entries\.value|exec_approvals_config\.raw_json"
        r"|cron_jobs\.job_json\.(payload\.(message|text)|schedule|delivery)"
        r"|config_machine_state\.value_json\.(profiles|index\.installRecords))"
        rf"|{_AGENT}:auth_profile_store\.store_json\.profiles",
        "working": rf"{_SHARED}:(cron_jobs\.state_json|worker_session_placements\.\w+"
        r"|diagnostic_events|gateway_restart_\w+|channel_pairing_requests"
        r"|device_(bootstrap_tokens|pairing_join_codes|pair_setup_completions))"
        rf"|{_AGENT}:(session_(windows|conversations|participants)\.\w+"
        # All but what a person chose for a session, and one field that each chat's must have.
        r"|session_nodes\.(?!label|entry_json\.(modelOverride|delivery\.context\.channel)\b)\w+"
        r"|session_transcript_(active_events|index_state)|transcript_rewrite_watermarks"
        r"|trajectory_runtime_events|memory_index_\w+|auth_profile_state"
        r"|session_key_contract\.canonical_ready)",
    },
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


def habit(kind: str, path: str, key: Sequence[str]) -> Habit | None:
    where, known = f"{path}:{'.'.join(key)}", _HABITS_IN_HOMES.get(kind, {})
    return next((each for each in known if re.match(rf"({known[each]})(\.|$)", where)), None)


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
