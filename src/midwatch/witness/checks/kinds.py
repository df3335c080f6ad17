"""The kinds of check that a config can name."""

from midwatch.core.kinds import Kinds
from midwatch.witness.checks.base import Check

_CLASSES = {
    "midwatch": "midwatch.witness.sources.gateway.check:GatewayCheck",
    "hermes": "midwatch.witness.sources.hermes.check:HermesCheck",
    "openclaw": "midwatch.witness.sources.openclaw.check:OpenClawCheck",
    "sql": "midwatch.witness.checks.sql:SqlCheck",
    "http": "midwatch.witness.checks.http:HttpCheck",
    "file": "midwatch.witness.checks.file:FileCheck",
    "git": "midwatch.witness.checks.git:GitCheck",
    "ping": "midwatch.witness.checks.ping:PingCheck",
    "command": "midwatch.witness.checks.command:CommandCheck",
    "process": "midwatch.witness.checks.process:ProcessCheck",
    "prometheus": "midwatch.witness.checks.prometheus:PrometheusCheck",
    "reconcile": "midwatch.witness.checks.reconcile:ReconcileCheck",
    "canary": "midwatch.witness.checks.canary:CanaryCheck",
    "telegram": "midwatch.witness.checks.telegram:TelegramCheck",
    "chat": "midwatch.witness.checks.chat:ChatCheck",
    "claim": "midwatch.witness.checks.claim:ClaimCheck",
}
KINDS = Kinds("check", Check, _CLASSES)


def kind_of(check: Check) -> str:
    name = type(check).__name__
    return next(kind for kind, path in _CLASSES.items() if path.endswith(f":{name}"))
