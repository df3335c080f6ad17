"""What `midwatch roles` says. These shapes are public, as `--json` prints them."""

from msgspec import Struct

from midwatch.witness.board import Board
from midwatch.witness.plan import Plan
from midwatch.witness.results import Basis, Verdict
from midwatch.witness.roles import flags, lines, noticing
from midwatch.witness.roles.flags import Flag, Unsure
from midwatch.witness.roles.lines import Actor, Drawn, Independence
from midwatch.witness.roles.scene import ROLES, Party, Role, Scene
from midwatch.witness.roles.told import Told


class Judged(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Independence
    basis: Basis
    roles: dict[Role, list[str]]
    lines: tuple[Drawn, ...]
    notice: noticing.Notice


class Roles(Struct, frozen=True, kw_only=True):
    verdict: Independence  # that of the worst check
    checks: list[Judged]
    findings: list[Flag]
    unknown: list[Unsure]

    @property
    def outcome(self) -> Verdict:
        if self.findings or self.verdict == "no independent check":
            return "failing"
        return "unknown" if self.unknown or self.verdict == "unknown" else "ok"


def judge(plan: Plan, told: Told, scene: Scene, board: Board | None, now_ms: int) -> Roles:
    """`board` is None where it cannot be read, and empty where no witness has run."""
    remembered, checks = board or Board(), []
    measured = noticing.measurements(remembered)
    for name, check in plan.checks.items():
        parties = [*scene.watched[name].parties, *scene.watchers]
        drawing = lines.draw([_actor(party, told, name) for party in parties])
        checks.append(
            Judged(
                name=name,
                verdict=lines.independence(drawing),
                basis=check.basis or check.rests_on,
                roles={role: [p.name for p in parties if p.role == role] for role in ROLES},
                lines=drawing,
                notice=noticing.notice(check, plan, remembered, measured.get(name, []), now_ms),
            )
        )
    remarks = list(flags.review(plan, told, scene, board))
    troubles = [Unsure("unreadable", "(detection)", trouble) for trouble in scene.troubles]
    worst_first: tuple[Independence, ...] = ("no independent check", "unknown", "independent")
    return Roles(
        verdict=min((check.verdict for check in checks), key=worst_first.index, default="unknown"),
        checks=checks,
        findings=[remark for remark in remarks if isinstance(remark, Flag)],
        unknown=[*troubles, *(remark for remark in remarks if isinstance(remark, Unsure))],
    )


def _actor(party: Party, told: Told, check: str) -> Actor:
    tables = (told.of(check), told) if party.role in lines.WATCHED else (told,)
    return Actor(party, tuple(getattr(table, party.role) for table in tables))
