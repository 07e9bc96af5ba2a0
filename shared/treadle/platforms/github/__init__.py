"""GitHub and GitHub Enterprise, behind the Forge port."""
