"""`init --for`."""

import asyncio
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from midwatch.cli import service, starter, witness_starter
from midwatch.cli.output import DEFAULT_CONFIG, EXIT_CODES, agrees, print_json, say
from midwatch.core.clock import Clock
from midwatch.core.paths import exists
from midwatch.homes.documents import Unsafe
from midwatch.homes.wiring import Wiring
from midwatch.server import attach
from midwatch.server.attach import NAMES, Agent, gateway, meter, proof, record
from midwatch.server.attach.edits import Edit, Edits
from midwatch.server.attach.proof import Proof, Step
from midwatch.witness import discovery

_PERSON_S, _GLANCE_S = 180, 2  # how long to wait with somebody at the terminal, and without
_WORDS = {"proved": "proved", "failed": "FAILED", "unknown": "not proved", "not-tried": "not tried"}
_CANNOT = {
    "token": "the relay cannot work with a token that is refused",
    "meter": "the running gateway would refuse the model calls",
}
_SWITCH = {
    "hermes": "Hermes calls Telegram as before until it is restarted, and then needs the gateway.",
    "openclaw": "OpenClaw reloads its config at once, and from then on needs the gateway.\n"
    "While the gateway is not running, messages wait at Telegram.",
}


class Request(NamedTuple):
    config: Path
    agent: Agent
    home: Path | None
    recipient: str | None
    heartbeat: str | None
    apply: bool
    json: bool


class Report(Struct, kw_only=True):
    verdict: str = "unknown"
    agent: str
    home: str
    written: list[str] = []
    relay: str = ""
    protected: list[str] = []
    watched: list[str] = []
    metered: list[meter.Metered] = []
    unmetered: dict[str, str] = {}  # and why
    gateway_lines: list[str] = []  # for a person to add to the gateway's config
    witness_lines: list[str] = []  # and to the witness's
    changes: list[Edit] = []
    attached: bool = False  # the agent's config names the gateway
    copies: list[str] = []
    error: str | None = None
    proof: list[Step] = []
    notes: list[str] = []
    next: list[str] = []


def run(request: Request) -> int:
    # With --json the same story is told on stderr.
    with redirect_stdout(sys.stderr if request.json else sys.stdout):
        report = _Attaching(request).run()
    if request.json:
        print_json(report)
    return EXIT_CODES[report.verdict]


class _Attaching:
    def __init__(self, request: Request) -> None:
        self._request, self._config = request, request.config
        self._name = NAMES[request.agent]
        self._witness = starter.witness_beside(request.config)
        self._person = not request.json and sys.stdin.isatty() and sys.stdout.isatty()
        self._wiring = attach.read(request.agent, request.home)
        self._report = Report(agent=request.agent, home=str(self._wiring.home))

    def run(self) -> Report:
        report, wiring, agent = self._report, self._wiring, self._request.agent
        way_back = record.load(self._config) or record.Record(agent, report.home)
        way_back.check_is_for(self._config, agent, wiring.home)
        relay = self._write_configs(way_back)
        plan = meter.plan(wiring.models, relay.root, relay.upstreams, way_back)
        report.notes += meter.notes(wiring.models, plan)
        self._show_channels(relay, wiring)
        self._show_models(plan)
        if report.witness_lines:
            say(f"\nA held message or a spent budget pages nobody until {self._witness} has this:")
            say("\n".join(f"    {line}" for line in report.witness_lines))
        edits = Edits(self._config, way_back, wiring.changes(relay.root) + plan.changes)
        self._show_changes(edits)
        prover = Proof(self._config, relay, Clock())
        report.proof = [asyncio.run(prover.token(channel)) for channel in relay.channels]
        report.proof += [asyncio.run(prover.meter(each)) for each in plan.metered]
        if report.changes:
            self._offer_to_apply(edits)
        self._prove(prover, relay)
        report.verdict = "failing" if report.error else proof.verdict(report.proof)
        self._show_next(prover.gateway_running)
        return report

    def _write_configs(self, way_back: record.Record) -> gateway.Relay:
        request, config, wiring = self._request, self._config, self._wiring
        text = None if exists(config) else gateway.text(config, request.agent, wiring, way_back)
        relay = None if text else gateway.load(config, wiring)
        recipient, heartbeat = request.recipient, request.heartbeat
        if not exists(self._witness):
            recipient, heartbeat = witness_starter.ask_both(recipient, heartbeat, not request.json)
        if text:
            starter.create(config, text, mode=0o600)
            say(f"Wrote {config}.")
            self._report.written.append(str(config))
        home = discovery.Home(request.agent, wiring.home)
        if exists(self._witness):
            self._report.notes += witness_starter.lacks(self._witness, home, recipient, heartbeat)
            self._report.witness_lines = gateway.missing_check(config, self._witness)
        else:
            witness_starter.write_beside(config, [home], recipient, heartbeat)
            self._report.written.append(str(self._witness))
        return relay or gateway.load(config, wiring)

    def _show_channels(self, relay: gateway.Relay, wiring: Wiring) -> None:
        report = self._report
        report.relay, report.protected = relay.root, list(relay.channels)
        report.watched = list(wiring.others)
        report.notes += wiring.notes
        report.notes += [
            f"{name} is not relayed: {why}." for name, why in wiring.others.items() if why
        ]
        say(f"\n{self._name}, in {wiring.home}:")
        say(f"  Protected, once it calls the relay:  {', '.join(report.protected)}")
        say(f"  Only watched, by the witness:        {', '.join(report.watched) or 'none found'}")
        for note in report.notes:
            say(f"  {note}")

    def _show_models(self, plan: meter.Plan) -> None:
        report = self._report
        report.metered, report.unmetered = plan.metered, plan.unmetered
        report.gateway_lines = plan.lacking.strip().splitlines()
        names = ", ".join(dict.fromkeys(each.name for each in plan.metered))
        say(f"  Metered, once it calls the meter:    {names or 'none'}")
        if plan.metered:
            say(f"  To cap its spending, set daily_budget_usd in {self._config}.")
        for name, why in plan.unmetered.items():
            say(f"  Model calls by {name} are NOT METERED, and no budget holds them: {why}.")
        if plan.unmetered:
            own = shlex.join(["midwatch", "cost", report.home])
            say(f"  {self._name}'s own record of what it spends: {own}")
        if plan.lacking:
            say(f"\nTo meter them, add this to {self._config}, restart the gateway, and run again:")
            say("\n".join(f"    {line}" for line in report.gateway_lines))

    def _show_changes(self, edits: Edits) -> None:
        report = self._report
        report.changes = edits.shown()
        report.attached = not report.changes
        for edit in report.changes:
            say(f"\nSet these in {edit.file}, beside what is there:")
            say("\n".join(f"    {line}" for line in edit.lines))
        done = f"{self._name}'s config already names the relay."
        say("\n" + (done if report.attached else _SWITCH[self._request.agent]))
        if report.metered and not report.attached:
            say("Its model calls need the gateway from the moment of the change, with no restart.")

    def _offer_to_apply(self, edits: Edits) -> None:
        report = self._report
        try:
            if failed := next((step for step in report.proof if step.result == "failed"), None):
                raise Unsafe(_CANNOT[failed.name])
            if not (self._request.apply or self._agrees("Make these changes now, keeping a copy?")):
                return
            report.copies = edits.apply()
        except Unsafe as error:
            report.error = str(error)
            say(f"NOT CHANGED: {error}.")
            return
        report.attached = True
        say("\n".join(["Changed.", *(f"  A copy is kept as {copy}" for copy in report.copies)]))

    def _prove(self, prover: Proof, relay: gateway.Relay) -> None:
        steps = self._report.proof
        say("\nThe round trip:")
        for step in steps:
            _show(step)
        try:
            for channel in relay.channels:
                steps.append(_show(self._polling(prover, channel)))
            steps.append(_show(self._round_trip(prover)))
        except KeyboardInterrupt:
            steps.append(_show(Step("round-trip", "", "unknown", "you stopped the wait")))

    def _polling(self, prover: Proof, channel: str) -> Step:
        if not prover.gateway_running:
            return Step(
                "polling", channel, "unknown", "the agent's polling: the gateway is not running"
            )
        if not self._report.attached:
            return Step(
                "polling", channel, "unknown", "the agent's polling: its config is unchanged"
            )
        step = asyncio.run(prover.polling(channel, _GLANCE_S))
        if step.result == "proved" or not self._person:
            return step
        say(f"  Waiting for {self._name} to poll. Restart it if need be; Ctrl-C stops the wait.")
        return asyncio.run(prover.polling(channel, _PERSON_S))

    def _round_trip(self, prover: Proof) -> Step:
        if proof.verdict(self._report.proof) != "ok":
            return Step(
                "round-trip", "", "not-tried", "a message of yours: it needs the steps above"
            )
        if not self._person:
            return Step("round-trip", "", "not-tried", "a message of yours: it needs a terminal")
        after = asyncio.run(prover.latest())
        say("  Now write to the bot in Telegram. Ctrl-C stops the wait.")
        return asyncio.run(prover.round_trip(after, _PERSON_S))

    def _show_next(self, gateway_running: bool) -> None:
        report, config, request = self._report, self._config, self._request
        home = ["--home", str(request.home)] if request.home else []
        again = starter.command(shlex.join(["init", "--for", request.agent, *home]), config)
        units = starter.command("service", config)
        if config != DEFAULT_CONFIG:
            units += " " + shlex.join(["-c", str(self._witness)])
        polls = all(step.result == "proved" for step in report.proof if step.name == "polling")
        start = f"Start the gateway and the witness: {starter.command('up', config)}"
        restart = "Restart Hermes at once: hermes gateway restart"
        wanted = {
            "Put right what failed": report.verdict == "failing",
            f"Add the check above to {self._witness}, and restart the witness if it runs": bool(
                report.witness_lines
            ),
            f"Make the changes by hand, or with: {again} --apply": not report.attached,
            start: not gateway_running,
            restart: request.agent == "hermes" and not polls,
            f"Finish the proof: {again}": report.verdict != "ok",
            f"To keep them running, write their service units: {units}": True,
        }
        report.next = [line for line, is_wanted in wanted.items() if is_wanted]
        say("\nNext:\n" + "\n".join(f"  {n}. {line}" for n, line in enumerate(report.next, 1)))
        if report.attached and self._agrees("Write the service units now? Nothing is started."):
            service.service(config=[config, self._witness])

    def _agrees(self, question: str) -> bool:
        return self._person and agrees(question)


def _show(step: Step) -> Step:
    say(f"  {_WORDS[step.result]:10}  {step.channel + ': ' if step.channel else ''}{step.detail}")
    return step
