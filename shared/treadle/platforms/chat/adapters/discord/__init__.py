"""Discord, by the gateway or by interactions."""

from treadle.contracts.channel import ChannelKind, DiscordSettings
from treadle.platforms.chat.adapters.discord.channel import open_discord

KIND = ChannelKind(DiscordSettings, open_discord)
