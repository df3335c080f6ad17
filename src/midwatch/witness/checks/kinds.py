"""The kinds of check that a config can name. Each is imported only when it is used."""

import importlib
from collections.abc import Iterator, Mapping

from midwatch.witness.checks.base import Check

_CLASSES = {
    "midwatch": "sources.gateway.check:GatewayCheck",
    "hermes": "sources.hermes.check:HermesCheck",
    "openclaw": "sources.openclaw.check:OpenClawCheck",
    "sql": "checks.sql:SqlCheck",
    "http": "checks.http:HttpCheck",
    "file": "checks.file:FileCheck",
    "git": "checks.git:GitCheck",
    "ping": "checks.ping:PingCheck",
    "command": "checks.command:CommandCheck",
    "process": "checks.process:ProcessCheck",
    "prometheus": "checks.prometheus:PrometheusCheck",
    "reconcile": "checks.reconcile:ReconcileCheck",
    "canary": "checks.canary:CanaryCheck",
    "telegram": "checks.telegram:TelegramCheck",
    "chat": "checks.chat:ChatCheck",
    "claim": "checks.claim:ClaimCheck",
}


class _Kinds(Mapping[str, type[Check]]):
    def __getitem__(self, kind: str) -> type[Check]:
        module, _, name = _CLASSES[kind].partition(":")
        found: type[Check] = getattr(importlib.import_module(f"midwatch.witness.{module}"), name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


KINDS = _Kinds()


def kind_of(check: Check) -> str:
    name = type(check).__name__
    return next(kind for kind, path in _CLASSES.items() if path.endswith(f":{name}"))
