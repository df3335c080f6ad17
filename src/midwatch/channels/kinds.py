"""The kinds of channel that a config can name: ours, and those of other packages."""

import pkgutil
from collections.abc import Iterator, Mapping

from midwatch.channels.base import ChannelSettings
from midwatch.core.errors import ConfigError, describe

ENTRY_POINTS = "midwatch.channels"
BUILT_IN = {
    "telegram": "midwatch.channels.telegram.channel:TelegramSettings",
    "slack": "midwatch.channels.slack.channel:SlackSettings",
    "discord": "midwatch.channels.discord.channel:DiscordSettings",
    "feishu": "midwatch.channels.feishu.channel:FeishuSettings",
    "matrix": "midwatch.channels.matrix.channel:MatrixSettings",
    "email": "midwatch.channels.email.channel:EmailSettings",
    "webhook": "midwatch.channels.webhook:WebhookSettings",
}


class _Kinds(Mapping[str, type[ChannelSettings]]):
    """Each is imported only once a config names it."""

    def __getitem__(self, kind: str) -> type[ChannelSettings]:
        target = BUILT_IN.get(kind) or _theirs()[kind]
        try:
            found = pkgutil.resolve_name(target)
        except Exception as error:
            if kind in BUILT_IN and isinstance(error, ModuleNotFoundError):
                raise ConfigError(
                    f"the {kind} channel needs the package {error.name}. "
                    f'In Midwatch\'s folder, run: pip install ".[{kind}]"'
                ) from None
            raise ConfigError(f"the {kind} channel cannot be loaded: {describe(error)}") from error
        if not (isinstance(found, type) and issubclass(found, ChannelSettings)):
            raise ConfigError(f"the {kind} channel's entry point, {target}, is no ChannelSettings")
        return found

    def __contains__(self, kind: object) -> bool:
        return kind in BUILT_IN or kind in _theirs()

    def __iter__(self) -> Iterator[str]:
        return iter(BUILT_IN | _theirs())

    def __len__(self) -> int:
        return len(BUILT_IN | _theirs())


def _theirs() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {each.name: each.value for each in entry_points(group=ENTRY_POINTS)}


KINDS: Mapping[str, type[ChannelSettings]] = _Kinds()
