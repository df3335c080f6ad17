"""What the drill needs of a stack, whether it is a throwaway or a live one."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from midwatch.drill.radius.results import Role
from midwatch.drill.radius.status import View
from midwatch.drill.radius.watch import Sight, Watch


class NotRestored(Exception):
    """A role may still be stopped."""


class Stack(Protocol):
    roles: Sequence[Role]
    witness: View
    outside: View | None  # a second witness, which watches the first
    checks: Mapping[Role, str]  # the name of the one that should notice each role's stop

    def stopped(self) -> list[Role]:
        """The roles that may be stopped, in the order in which that was done."""

    async def stop(self, role: Role) -> None:
        """Raises Inconclusive."""

    async def start(self, role: Role) -> None:
        """Raises NotRestored."""

    async def see(self, watch: Watch, view: View) -> Sight:
        """Raises Inconclusive."""

    def remedy(self, role: Role) -> str:
        """What to tell a person if the role has not come back."""
