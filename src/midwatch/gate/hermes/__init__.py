"""A Hermes Agent plugin that puts each tool call through the gate. Copy this folder to install it.

It runs in Hermes's Python, so it imports nothing of Midwatch's, and repeats a little of
`gate.client`. If a plugin raises, Hermes runs the tool all the same; so nothing here may.
"""

import contextlib
import http.client
import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

ASK_WAITS_S = (0.2, 1.0)
REPORT_WAITS_S = (0.2, 1.0, 2.0, 4.0, 8.0, 15.0)  # long enough for a gateway to restart
_EACH_TRY_S = 10
_RESULT_BYTES = 4 * 1024 * 1024
_REMEMBERED = 2_000
_RAISED = ("Tool execution failed", "Error executing")  # how Hermes words a tool's exception

Json = dict[str, Any]
Run = Callable[[Json], object]


def register(ctx: Any) -> None:
    if not hasattr(ctx, "register_middleware"):
        why = "No tool is run, since this Hermes is too old for Midwatch's gate."
        ctx.register_hook("pre_tool_call", lambda **_: {"action": "block", "message": why})
        return
    turns = _Turns()
    ctx.register_middleware("tool_execution", _Gate(turns).around)
    ctx.register_hook("pre_gateway_dispatch", turns.hear)
    ctx.register_hook("pre_llm_call", turns.begin)


class _Turn(NamedTuple):
    session: str
    who: tuple[str, str]  # the platform, and the sender
    message: tuple[object, object] | None  # its id and text, if that sender wrote it


class _Turns:
    """Hermes also calls a job's prompt, a subagent's goal and its own notes the user's message.
    So words count only if a chat platform delivered them, and while they are the sender's last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[object, Any] = {}
        self._turns: dict[object, Any] = {}

    def hear(self, event: Any = None, **_: object) -> None:
        with contextlib.suppress(Exception):  # then there is no text, and a rule says so
            who = (str(event.source.platform.value), str(event.source.user_id))
            is_written = event.message_id and "webhook" not in who[0]
            self._keep(self._last, who, (event.message_id, event.text) if is_written else None)

    def begin(self, **about: Any) -> None:
        with contextlib.suppress(Exception):  # likewise
            who = (str(about.get("platform") or ""), str(about.get("sender_id") or ""))
            last = self._last.get(who)
            message = last if last and last[1] == about.get("user_message") else None
            turn = _Turn(str(about.get("session_id") or ""), who, message)
            self._keep(self._turns, ("turn", about.get("turn_id")), turn)
            self._keep(self._turns, ("task", about.get("task_id")), turn)

    def facts(self, call: Json) -> Json:
        """A call from within `execute_code` names only its task."""
        key = ("turn", call["turn_id"]) if call.get("turn_id") else ("task", call.get("task_id"))
        turn = self._turns.get(key) or _Turn("", ("", ""), None)
        context = dict(zip(("channel", "sender"), turn.who, strict=True))
        facts: Json = {
            "conversation": f"hermes:{call.get('session_id') or turn.session or 'none'}",
            "context": {name: value for name, value in context.items() if value},
        }
        if turn.message and turn.message == self._last.get(turn.who):
            facts["user_text"] = turn.message[1]
        return facts

    def _keep(self, kept: dict[object, Any], key: object, value: object) -> None:
        with self._lock:
            kept.pop(key, None)
            kept[key] = value
            if len(kept) > _REMEMBERED:
                del kept[next(iter(kept))]


class _Gate:
    def __init__(self, turns: _Turns) -> None:
        self._turns = turns
        self._thread = threading.local()

    def around(self, **call: Any) -> object:
        try:
            tool, run = call["tool_name"], call["next_call"]
            args = _coerced(tool, call["args"])
            mark = json.dumps([tool, call.get("tool_call_id"), args], sort_keys=True)
            # In a parallel batch Hermes passes each call through here twice, one inside the other.
            is_decided = vars(self._thread).pop("allowed", None) == mark
            if not is_decided:
                ask = {"tool": tool, "args": args, **self._turns.facts(call)}
                answer = _post("/v1/decisions", ask, ASK_WAITS_S)
                if answer["verdict"] == "repeat":
                    return _as_result(answer["result"])
                if answer["verdict"] != "allow":
                    return _error(f"{answer['reason']} (Decision {answer['id']})")
                decision = str(answer["id"])
        except Exception as error:  # noqa: BLE001 (told to the model)
            name = call.get("tool_name")
            return _error(f"{name} was not run, since the gate gave no decision: {_said(error)}")
        return run(args) if is_decided else self._run(run, args, mark, decision)

    def _run(self, run: Run, args: Json, mark: str, decision: str) -> object:
        self._thread.allowed = mark
        try:
            result = run(args)
        except Exception as error:  # noqa: BLE001 (told to the gate and the model)
            said = _said(getattr(error, "original", error))  # Hermes wraps it
            return _reported(decision, _error(f"{_RAISED[0]}: {said}"))
        except BaseException:  # Hermes is being interrupted, and must go on with that
            with contextlib.suppress(Exception):  # the gate then finds it overdue
                _post(_result_path(decision), {"unknown": "Hermes was interrupted"}, ())
            raise
        finally:
            vars(self._thread).pop("allowed", None)
        return _reported(decision, result)


def _coerced(tool: str, args: Json) -> Json:
    """Hermes turns "true" into true on the way to a tool, and rules must see what the tool will."""
    coerce = getattr(sys.modules.get("model_tools"), "coerce_tool_args", None)
    return dict(coerce(tool, args) if coerce else args)


def _reported(decision: str, result: object) -> object:
    try:
        own = _own_error(result)
        if str(own.get("error")).removeprefix("[TOOL_ERROR] ").startswith(_RAISED):
            outcome: Json = {"unknown": own["error"][:10_000]}
        elif len(json.dumps(result, default=repr)) > _RESULT_BYTES:
            outcome = {"omitted": True}
        else:
            outcome = {"result": result}
        words = _post(_result_path(decision), outcome, REPORT_WAITS_S)["error"]
        return json.dumps(own | {"error": words}, ensure_ascii=False) if words else result
    except Exception as error:  # noqa: BLE001 (told to the model)
        return _error(
            f"The tool was run, but what came of it could not be recorded or checked: "
            f"{_said(error)}. A person will check ({decision}). Do not try it again."
        )


def _own_error(result: object) -> Json:
    """All that a tool says with its error, such as a command's output, is of use to the model."""
    try:
        value = json.loads(result) if isinstance(result, str) else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) and value.get("error") else {}


def _result_path(decision: str) -> str:
    return f"/v1/decisions/{quote(decision, safe='')}/result"


def _as_result(stored: object) -> object:
    is_image = isinstance(stored, dict) and stored.get("_multimodal")
    return stored if is_image or isinstance(stored, str) else json.dumps(stored, ensure_ascii=False)


def _error(words: str) -> str:
    return json.dumps({"error": words}, ensure_ascii=False)


def _said(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _post(path: str, body: Json, waits_s: tuple[float, ...]) -> Json:
    url, token = os.environ.get("MIDWATCH_URL"), os.environ.get("MIDWATCH_AGENT_TOKEN", "").strip()
    if not (url and token and token.isprintable()):
        raise LookupError("MIDWATCH_URL and MIDWATCH_AGENT_TOKEN must name a gateway with a [gate]")
    data = json.dumps(body, default=repr).encode()
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Idempotency-Key": secrets.token_hex(16),
    }
    for wait_s in (0, *waits_s):
        time.sleep(wait_s)
        try:
            status, said = _once(url.strip().rstrip("/") + path, data, headers)
            if status == 200:
                return dict(json.loads(said))
            failure: Exception = OSError(f"HTTP {status}: {said[:400].decode(errors='replace')}")
            if status < 500:
                break
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure = error
    raise failure


def _once(address: str, data: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
    """Through no proxy and after no redirect, since it carries a token."""
    url = urlsplit(address)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(kind(url.hostname or "", url.port, timeout=_EACH_TRY_S)) as connection:
        connection.request("POST", url.path, data, headers)
        response = connection.getresponse()
        return response.status, response.read()
