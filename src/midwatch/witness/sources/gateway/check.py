"""The `midwatch` kind: our own gateway, by its state folder or from another host."""

import asyncio
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from midwatch.core import config, files
from midwatch.core.config import Seconds, Token, Url
from midwatch.core.errors import MidwatchError
from midwatch.core.paths import is_dir
from midwatch.core.secrets import Secret
from midwatch.core.threads import in_thread
from midwatch.core.toml import decode_text
from midwatch.core.work import Problem
from midwatch.homes import gateway, sqlite
from midwatch.store.opening import Marker, read_marker
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look
from midwatch.witness.results import Result
from midwatch.witness.sources import parts, storage
from midwatch.witness.sources.gateway import audit, pulse, schedules
from midwatch.witness.sources.gateway.chats import Told
from midwatch.witness.sources.gateway.follow import Trail
from midwatch.witness.sources.gateway.source import Api, File, Source

_ANSWER_S, _READING_S = 6, 3  # how long the gateway gets, and how long one run reads on
_ONCE_S = 1
_DOWN = ("process-dead", "process-frozen")


class _Memory(Struct, omit_defaults=True):
    trail: Trail = msgspec.field(default_factory=Trail)
    told: Told = msgspec.field(default_factory=Told)
    scan: storage.Scan = msgspec.field(default_factory=storage.Scan)
    disk: storage.Disk = msgspec.field(default_factory=storage.Disk)


class _Status(Struct):
    problems: list[Problem]


class GatewayCheck(Check, frozen=True, kw_only=True):
    rests_on = "claim"

    home: Path | None = None
    url: Url | None = None
    token: Token | None = None
    answer_within_s: Seconds = msgspec.field(default=300, name="answer_within")
    every_s: Seconds = msgspec.field(default=5, name="every")

    def __post_init__(self) -> None:
        if (self.home is None) == (self.url is None):
            raise ValueError("give either `home`, the gateway's state folder, or `url` and `token`")
        if self.url and not self.token:
            raise ValueError("`url` needs `token`, the gateway's read token")
        if self.url and web.shown(self.url) != self.url:
            raise ValueError("`url` must hold no user or password; `token` takes their place")

    @property
    def subject(self) -> str:
        return self.url or str(self.home)

    def footprint(self) -> Footprint:
        return Footprint(
            target=self.subject,
            host=web.remote_host(self.url) if self.url else None,
            paths=(self.home,) if self.home else (),
            credentials=(self.token,) if self.token else (),
            deadline_s=self.answer_within_s,
        )

    async def run(self, look: Look) -> Result:
        memory, result, stored = look.recall(_Memory), Result(), Result()
        marker = await in_thread(self._marker, stored)
        if self.home and not (marker and marker.elsewhere):
            # Side by side, since a frozen gateway alone uses up the time of `midwatch check`.
            beat, _ = await asyncio.gather(
                self._pulse(look, result, has_run=bool(memory.trail.store)),
                in_thread(self._read_file, look, marker, stored),
            )
        else:
            beat = await self._pulse(look, result, has_run=True)
            await self._read_api(beat, look, marker, stored)
        if any(each.code in _DOWN for each in result.findings):  # which is why nothing starts
            stored.findings = [each for each in stored.findings if each.code != schedules.MISSED]
        with parts.contained(stored, "disk-filling"):
            await in_thread(self._read_disk, look, stored)
        stored.findings[:0], stored.doubts[:0] = result.findings, result.doubts
        stored.coverage |= result.coverage
        with parts.contained(stored, *beat.problems):
            await self._pass_on(beat, look, stored)
        self._spare_claims(look, stored)
        return stored

    async def source(self, look: Look) -> Source:
        """For another check that reads this gateway. Raises where it cannot be read now."""
        marker = await in_thread(self._marker, Result())
        if self.home and not (marker and marker.elsewhere):
            return File(self.home / gateway.DATABASE)
        return await self._api(await self._pulse(look, Result(), has_run=True), look)

    def _marker(self, result: Result) -> Marker | None:
        try:
            return read_marker(self.home) if self.home else None
        except Exception as error:  # noqa: BLE001 (or it would hide a dead gateway)
            parts.doubt(result, error, "journal-truncated")
            return None

    async def _pulse(self, look: Look, result: Result, *, has_run: bool) -> pulse.Pulse:
        within_s = _ONCE_S if look.once else min(_ANSWER_S, self.timeout_s / 4)
        if self.home:
            return await pulse.of_home(self.home, within_s, result, has_run=has_run)
        return await pulse.of_url(self.subject, within_s, result)

    async def _api(self, beat: pulse.Pulse, look: Look) -> Api:
        if not beat.url:
            raise CannotTell("its records can be read only through its API, which does not answer")
        token = self.token or await in_thread(self._folders_token)
        return Api(beat.url, token, _ONCE_S if look.once else _ANSWER_S)

    def _folders_token(self) -> Secret:
        assert self.home is not None
        file = self.home / "read.token"
        try:
            return config.token(decode_text(files.read_bounded(file, 10_000), file))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it holds no token"
            raise CannotTell(f"{file}: {cause}. Set `token` to the gateway's read token") from None

    def _read_file(self, look: Look, marker: Marker | None, result: Result) -> None:
        assert self.home is not None
        memory, now_ms = look.recall(_Memory), look.clock.now_ms()
        path = self.home / gateway.DATABASE
        until = time.monotonic() + storage.ONE_LOOK_S
        try:
            if storage.examine(path, memory.scan, now_ms, result):
                self._audit(File(path), look, marker, result)
                if look.once:
                    storage.search_rest(path, memory.scan, now_ms, until, result)
        except sqlite.Missing as error:
            if marker or memory.trail.store:
                storage.note_damage(path, memory.scan, now_ms, error, result)
            else:
                result.summary = "it has no store yet"
        except sqlite.Damaged as error:
            storage.note_damage(path, memory.scan, now_ms, error, result)
        except Exception as error:  # noqa: BLE001 (or it would hide a dead gateway)
            parts.doubt(result, error, *audit.CODES)

    async def _read_api(
        self, beat: pulse.Pulse, look: Look, marker: Marker | None, result: Result
    ) -> None:
        with parts.contained(result, *audit.CODES):
            await in_thread(self._audit, await self._api(beat, look), look, marker, result)

    def _read_disk(self, look: Look, result: Result) -> None:
        if self.home and is_dir(self.home):
            storage.examine_disk(self.home, look.recall(_Memory).disk, look.clock.now_ms(), result)

    def _audit(self, source: Source, look: Look, marker: Marker | None, result: Result) -> None:
        memory = look.recall(_Memory)
        reading_s = _ONCE_S if look.once else min(_READING_S, self.timeout_s / 4)
        audit.Audit(
            source=source,
            subject=self.subject,
            trail=memory.trail,
            told=memory.told,
            folder=None if look.once else look.folder,
            marker=marker,
            covered=self._covered(look),
            within_s=self.answer_within_s,
            now_ms=look.clock.now_ms(),
            until=time.monotonic() + reading_s,
            result=result,
        ).run()

    def _covered(self, look: Look) -> set[str]:
        from midwatch.witness.checks.claim import ClaimCheck  # which imports this module

        claims = (check for check in look.checks.values() if isinstance(check, ClaimCheck))
        return {check.claim_name for check in claims if check.gateway == self.name}

    def _spare_claims(self, look: Look, result: Result) -> None:
        """`midwatch check` with no config cannot know what a witness verifies."""
        if look.once and not self._covered(look):
            for found in [each for each in result.findings if each.code == "claim-unverified"]:
                result.findings.remove(found)
                result.advice.append(f"{found.subject} is unverified here. {found.action}")

    async def _pass_on(self, beat: pulse.Pulse, look: Look, result: Result) -> None:
        codes = sorted(set(beat.problems) - {finding.code for finding in result.findings})
        if not codes:
            return
        try:
            status = await (await self._api(beat, look)).get("/v1/status", _Status)
        except MidwatchError:  # the codes are reported without their details
            status = None
        problems = status.problems if status else []
        for code in codes:
            details = [problem.detail for problem in problems if problem.code == code]
            result.findings.append(pulse.pass_on(self.subject, code, details))
