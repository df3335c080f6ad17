"""The kinds of something that a config can name. Each is imported only once it is named."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

from midwatch.core.errors import ConfigError, describe

T = TypeVar("T")


class Kinds(Mapping[str, type[T]]):
    """`ours` gives each kind's "module:Class".

    With `entry_points`, kinds are plug-ins: other packages add theirs under that group, and each
    of ours that needs a library has an extra of its own name.
    """

    def __init__(
        self, what: str, base: type[T], ours: Mapping[str, str], entry_points: str | None = None
    ) -> None:
        self._what, self._base, self._ours, self._group = what, base, ours, entry_points

    def __getitem__(self, kind: str) -> type[T]:
        target, it = self._ours.get(kind) or self._theirs()[kind], f"the {kind} {self._what}"
        try:
            found = pkgutil.resolve_name(target)
        except Exception as error:
            if self._group and kind in self._ours and isinstance(error, ModuleNotFoundError):
                raise ConfigError(
                    f"{it} needs the package {error.name}. "
                    f'In Midwatch\'s folder, run: pip install ".[{kind}]"'
                ) from None
            raise ConfigError(f"{it} cannot be loaded: {describe(error)}") from error
        if not (isinstance(found, type) and issubclass(found, self._base)):
            raise ConfigError(f"{it}'s entry point, {target}, is no {self._base.__name__}")
        return found

    def __contains__(self, kind: object) -> bool:
        return kind in self._ours or kind in self._theirs()

    def __iter__(self) -> Iterator[str]:
        return iter({**self._ours, **self._theirs()})

    def __len__(self) -> int:
        return len({**self._ours, **self._theirs()})

    def _theirs(self) -> dict[str, str]:
        if self._group is None:
            return {}
        from importlib.metadata import entry_points

        return {each.name: each.value for each in entry_points(group=self._group)}
