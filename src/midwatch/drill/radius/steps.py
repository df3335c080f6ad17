"""Each role's turn: make sure that all is well, stop it, time the page, and restore it."""

import asyncio
from collections.abc import Callable

from midwatch.core.clock import Clock, spoken
from midwatch.drill.radius.results import Figures, Inconclusive, Report, Role
from midwatch.drill.radius.stack import NotRestored, Stack
from midwatch.drill.radius.status import Blind, View
from midwatch.drill.radius.watch import Sight, Watch

_LOOK_EVERY_S = 0.25


class Halted(Exception):
    """No further role is stopped."""


class Drill:
    def __init__(self, stack: Stack, report: Report, tell: Callable[[str], None]) -> None:
        self._stack, self._report, self._limits, self._tell = stack, report, report.limits, tell
        self._clock = Clock()

    def interrupt(self) -> None:
        """Nothing is cancelled: a stop that was cut short could take effect after its start."""
        self._report.interrupted = True
        self._tell("Interrupted. Whatever was stopped is restored first.")

    async def run(self, *, starting: bool) -> None:
        """With `starting`, the stack is given time to come up."""
        try:
            if left := self._stack.stopped():
                self._tell(f"An earlier drill left stopped: {', '.join(left)}.")
                await self._restore()
            for figures in self._report.roles:
                await self._turn(figures, self._limits.recovery_s if left or starting else 0)
        except Halted as why:
            self._report.doubts.append(str(why))
        for figures in self._report.roles:
            if figures.verdict == "unknown":
                figures.reason = figures.reason or "the drill ended before this was measured"

    async def _turn(self, figures: Figures, patience_s: float) -> None:
        stack, role = self._stack, figures.role
        if role not in stack.roles:
            figures.verdict, figures.reason = "skipped", "it has no stop command"
            return
        # A route that is down pages nobody by itself, so something else must fail as well.
        broken = stack.roles[0] if role == "route" else role
        if (view := stack.outside if broken == "witness" else stack.witness) is None:
            figures.reason = "not stopped: its page cannot be seen without an [outside] witness"
            return
        check = stack.checks[broken]
        if ailment := await self._until_well(view, check, patience_s):
            figures.reason = f"not stopped, since the stack was not well: {ailment}"
            return
        await self._break(figures, broken, view)
        if ailment := await self._until_well(view, check, self._limits.recovery_s):
            remedies = " ".join(map(stack.remedy, dict.fromkeys((role, broken))))
            raise Halted(f"THE STACK IS NOT WELL AGAIN after the {role}: {ailment}. {remedies}")

    async def _break(self, figures: Figures, broken: Role, view: View) -> None:
        role = figures.role
        try:
            watch = Watch(role, broken, self._stack.checks[broken], await view.read())
            if broken != role:
                await self._stop(role)
            # A stop command may go on for longer than its page takes.
            timing = asyncio.create_task(self._time(figures, watch, view))
            try:
                await self._stop(broken)
                await timing
            finally:
                timing.cancel()
                await asyncio.gather(timing, return_exceptions=True)
        except Inconclusive as why:
            figures.verdict, figures.reason = "unknown", str(why)
        finally:
            await self._restore()
        self._tell(f"{role}: {figures.verdict}. Waiting for the stack to be well again.")

    async def _stop(self, role: Role) -> None:
        self._heed_interruption()
        self._tell(f"Stopping the {role}.")
        await self._stack.stop(role)

    async def _restore(self) -> None:
        """The route comes first, so that it can carry the news of the other's recovery."""
        for role in self._stack.stopped():
            self._tell(f"Starting the {role}.")
            try:
                await self._stack.start(role)
            except NotRestored as why:
                said = f"THE {role.upper()} MAY STILL BE STOPPED: {why}. {self._stack.remedy(role)}"
                self._report.not_restored.append(said)
                self._tell(said)
        if self._report.not_restored:
            raise Halted("The drill ended, since a role could not be restored.")

    async def _time(self, figures: Figures, watch: Watch, view: View) -> None:
        """By our own clock alone, since the witness's machine may have another time."""
        limits, began = self._limits, self._clock.monotonic()
        sight, after_s = await self._await(watch, view, began, limits.page_s, lambda s: s.page)
        if not sight.page:
            _miss(figures, f"no page within {spoken(limits.page_s)}", sight)
            return
        figures.page, figures.page_s = sight.page, round(after_s, 1)
        self._tell(f"Paged after {after_s:.1f} s. Waiting for the acknowledgement.")
        within_s = limits.ack_s or limits.page_s
        sight, after_s = await self._await(watch, view, began, within_s, lambda s: s.acknowledged)
        figures.verdict = "pass"
        if sight.acknowledged:
            figures.ack_s = round(after_s, 1)
        elif limits.ack_s:
            _miss(figures, f"no acknowledgement within {spoken(within_s)}", sight)
        else:
            figures.reason = f"no acknowledgement was seen within {spoken(within_s)}"
        for what, took_s, limit_s in (
            ("acknowledgement", figures.ack_s, limits.ack_s),
            ("page", figures.page_s, limits.page_s),
        ):
            if took_s and limit_s and took_s > limit_s:
                figures.verdict = "fail"
                figures.reason = f"the {what} took longer than {spoken(limit_s)}"

    async def _await(
        self,
        watch: Watch,
        view: View,
        began: float,
        within_s: float,
        has_come: Callable[[Sight], object],
    ) -> tuple[Sight, float]:
        """The last sight, and when it was had."""
        blind: Sight | None = None
        while True:
            was_blind = blind
            try:
                sight, blind = await self._stack.see(watch, view), None
            except Blind as why:
                sight = blind = Sight(doubt=str(why))
            after_s = self._clock.monotonic() - began
            if after_s > within_s and has_come(sight) and was_blind:
                return was_blind, after_s  # it may have come in time, unseen
            if after_s > within_s or has_come(sight):
                return sight, after_s
            await self._pause()

    async def _until_well(self, view: View, check: str, within_s: float) -> str | None:
        """Gives what is still wrong when the time is up."""
        deadline = self._clock.monotonic() + within_s
        while True:
            self._heed_interruption()
            try:
                ailments = list((await view.read()).ailments(check))
                if view is not self._stack.witness:
                    ailments += (await self._stack.witness.read()).ailments(None)
            except Inconclusive as why:
                ailments = [str(why)]
            if not ailments or self._clock.monotonic() >= deadline:
                return "; ".join(ailments[:3]) or None
            await self._pause()

    async def _pause(self) -> None:
        self._heed_interruption()
        await self._clock.sleep(_LOOK_EVERY_S)

    def _heed_interruption(self) -> None:
        if self._report.interrupted:
            raise Halted("The drill was interrupted.")


def _miss(figures: Figures, what: str, sight: Sight) -> None:
    figures.verdict = "unknown" if sight.doubt else "fail"
    figures.reason = "; ".join(filter(None, (what, sight.doubt or sight.state)))
