"""The assistant's tools that reach the web, from the trusted side."""
