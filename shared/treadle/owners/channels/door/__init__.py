"""All that stands between a chat platform and a conversation. See docs/channels.md."""
