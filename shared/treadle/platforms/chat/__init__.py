"""Chat platforms, behind the port in contracts/channel.py."""
