"""Outside harnesses: agents that are other programs, run in the sandbox. See docs/harnesses.md."""
