"""Each module or package here is a kind of channel, and has a `KIND`."""
