"""The kinds of channel that a config can name."""

from midwatch.channels.base import ChannelSettings
from midwatch.channels.telegram.channel import TelegramSettings

KINDS: dict[str, type[ChannelSettings]] = {"telegram": TelegramSettings}
