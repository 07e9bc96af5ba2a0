"""Telegram, by long polling or a webhook."""

from treadle.contracts.channel import ChannelKind, TelegramSettings
from treadle.platforms.chat.adapters.telegram.channel import open_telegram

KIND = ChannelKind(TelegramSettings, open_telegram)
