"""The built-in tools that run on the trusted side."""
