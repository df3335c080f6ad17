"""The kinds of channel that a config can name: ours, and those of other packages."""

from midwatch.channels.base import ChannelSettings
from midwatch.core.kinds import Kinds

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
KINDS = Kinds("channel", ChannelSettings, BUILT_IN, ENTRY_POINTS)
