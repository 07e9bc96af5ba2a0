"""A home as one file, and back. See docs/storage.md."""
