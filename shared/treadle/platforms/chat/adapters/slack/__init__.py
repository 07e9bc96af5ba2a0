"""Slack, by Socket Mode or the Events API."""

from treadle.contracts.channel import ChannelKind, SlackSettings
from treadle.platforms.chat.adapters.slack.channel import open_slack

KIND = ChannelKind(SlackSettings, open_slack)
