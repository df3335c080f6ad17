"""Finds who plays each role, and what each uses. It only reads, and connects to nothing."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote, urlsplit

from midwatch.core.errors import MidwatchError, describe
from midwatch.core.secrets import recordable
from midwatch.core.threads import in_thread
from midwatch.homes import gateway
from midwatch.witness.checks.base import Check, Footprint
from midwatch.witness.checks.kinds import kind_of
from midwatch.witness.paging.page import Route
from midwatch.witness.plan import Plan
from midwatch.witness.roles import agents, machine
from midwatch.witness.roles.scene import HERE, Marks, Party, Scene, Watched

_PLATFORMS = {"tgram": "telegram", "mailto": "email", "mailtos": "email", "matrixs": "matrix"}
_HOSTED = ("telegram", "slack", "discord", "whatsapp", "pover", "pagerduty", "opsgenie", "twilio")
_BOT = re.compile(r"(\d{5,19}):[\w-]+")
# These keep no record of their own: they look at the work itself, or are called by it.
_PRODUCERS = {"ping": "the job that pings", "process": "the process", "canary": "the agent at"}


async def detect(plan: Plan, tokens: Iterable[str | None] = ()) -> Scene:
    """`tokens` are the witness's own."""
    prints = {name: check.footprint() for name, check in plan.checks.items()}
    routes = [route for recipient in plan.recipients for route in recipient.routes]
    beat = urlsplit(plan.heartbeat).hostname if plan.heartbeat else None
    hosts = await machine.resolve(
        [beat, *(each.host for each in prints.values()), *(route.host for route in routes)]
    )
    held = [*filter(None, (*tokens, plan.heartbeat))]
    held += [secret for each in prints.values() for secret in each.credentials]
    scene = await in_thread(_Survey(plan, hosts).scene, held)
    scene.heartbeat_is_here = bool(beat) and hosts.place(beat)[0] == HERE
    return scene


class _Survey:
    def __init__(self, plan: Plan, hosts: machine.Hosts) -> None:
        self._plan, self._hosts = plan, hosts
        self._secrets: set[str] = set()  # the watched side's
        self._troubles: list[str] = []

    def scene(self, held: list[str]) -> Scene:
        watched = {name: self._watched(check) for name, check in self._plan.checks.items()}
        watchers = [self._witness(held)]
        for recipient in self._plan.recipients:
            watchers += [self._handler(recipient.name, route) for route in recipient.routes]
        return Scene(watched, watchers, troubles=list(dict.fromkeys(self._troubles)))

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """What is not found out stays unknown, and the report says why."""
        try:
            yield
        except (MidwatchError, OSError) as error:
            self._troubles.append(recordable(describe(error)))

    def _witness(self, held: list[str]) -> Party:
        state = self._plan.state
        party = Party("alert", f"the witness in {state}")
        self._put_here(party, [state])
        party.use("process", machine.process(gateway.owner(state, "witness.lock")))
        party.use("credential", self._borrowed(held))
        party.use("queue", {})  # it has a schedule and an outbox of its own
        party.use("channel", {})  # those are its recipients'
        return party

    def _handler(self, name: str, route: Route) -> Party:
        party = Party("handle", f"{name}, by {route.shown}")
        scheme = route.shown.partition("://")[0].lower()
        platform = _PLATFORMS.get(scheme, scheme)
        if route.host:
            self._put_at(party, route.host)
        elif platform in _HOSTED:
            party.use("host", {platform: platform})
        party.use("credential", self._borrowed([unquote(route.url)]))
        party.use("channel", {platform: platform} | _bots([route.bot]))
        return party

    def _borrowed(self, texts: list[str]) -> Marks:
        return _hashed(secret for secret in self._secrets if any(secret in t for t in texts))

    def _watched(self, check: Check) -> Watched:
        kind, seen = kind_of(check), check.footprint()
        if kind in agents.KINDS:
            return self._agent(check, kind, seen)
        if kind in _PRODUCERS:
            producer = Party("produce", f"{_PRODUCERS[kind]} {seen.target}")
            if kind == "process":
                self._put_here(producer, [])
            elif kind == "canary":
                self._put_at(producer, seen.host)
            return Watched([producer])
        producer = Party("produce", "whatever writes it")
        record = Party("record", seen.target)
        if seen.bot:  # the platform is asked with the agent's own token
            producer.name = "the agent that has the bot"
            self._give(producer, agents.Agent(secrets=set(seen.credentials)))
        if seen.paths:
            self._put_here(producer, seen.paths)
        if seen.paths and not seen.host:
            self._put_here(record, seen.paths)
        elif kind != "command":  # which may ask anything, anywhere
            self._put_at(record, seen.host)
        record.use("channel", {})
        return Watched([producer, record])

    def _agent(self, check: Check, kind: str, seen: Footprint) -> Watched:
        keeper = "the gateway at" if kind == "midwatch" else f"the {kind} home"
        producer, record = Party("produce", "the agent"), Party("record", f"{keeper} {seen.target}")
        if not seen.paths:
            self._put_at(record, seen.host)
            return Watched([producer, record], address=seen.target)
        agent = agents.Agent(runs_there=kind != "midwatch")
        with self._trying():
            agent = agents.read(kind, seen.paths[0], self._plan.base)
        for party in (producer, record) if agent.runs_there else (record,):
            self._put_here(party, seen.paths)
            if not getattr(check, "container", False):  # whose pids are not ours
                party.use("process", machine.process(agent.pid))
            self._give(party, agent)
        return Watched([producer, record], agent.kept_s, agent.url)

    def _give(self, party: Party, agent: agents.Agent) -> None:
        self._secrets |= agent.secrets
        party.use("credential", _hashed(agent.secrets), whole=agent.all_secrets)
        bots = [found[1] for secret in agent.secrets if (found := _BOT.fullmatch(secret))]
        platforms = {*(agent.platforms or ()), *(["telegram"] if bots else [])}
        marks = {platform: platform for platform in sorted(platforms)} | _bots(bots)
        party.use("channel", marks, whole=agent.platforms is not None)

    def _put_here(self, party: Party, paths: Iterable[Path]) -> None:
        party.use("host", HERE)
        for path in paths:
            with self._trying():
                party.use("disk", machine.disk(path))
                party.use("credential", machine.owner(path), whole=False)

    def _put_at(self, party: Party, host: str | None) -> None:
        marks, whole = self._hosts.place(host)
        party.use("host", marks, whole=whole)


def _hashed(secrets: Iterable[str]) -> Marks:
    digests = (sha256(secret.encode(errors="replace")).hexdigest() for secret in secrets)
    return dict.fromkeys(digests, "a secret of the agent's")


def _bots(ids: Iterable[str | None]) -> dict[str, str]:
    return {f"bot {bot}": "the agent's own Telegram bot" for bot in ids if bot}
