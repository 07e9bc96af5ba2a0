"""Bringing a tree to a commit, for each kind of user: a new agent, a returning one, a check."""

import os
from contextlib import suppress

from treadle.contracts.workspaces import WorkspaceSpec
from treadle.platforms.local.workspaces.redaction import credentials, secret_values
from treadle.platforms.local.workspaces.repository.check_cache import Author
from treadle.platforms.local.workspaces.repository.listing import list_files
from treadle.platforms.local.workspaces.repository.setup_inputs import (
    SetupInputs,
    is_manifest,
    setup_inputs,
)
from treadle.platforms.local.workspaces.repository.survey import survey
from treadle.platforms.local.workspaces.repository.tree import Tree

_MOST_BYTES_REDACTED = 2**20  # of one copied file; past that it is data, not credentials
_NO_SETUP = SetupInputs("", "", dependencies_only=True)


class Filling:
    """Call one `for_` method, run `setup` if `needs_setup`, then `finish`. All of them block."""

    def __init__(self, tree: Tree, spec: WorkspaceSpec, cache: str) -> None:
        assert spec.start, "a workspace in a repository needs a start"
        listing = list_files(tree.git.origin, spec.start, spec.site.copy_files, tree.contents)
        self.tree, self._listing = tree, listing
        self._command = command = spec.site.setup
        context = f"{spec.sandbox} {spec.site.allow_hosts} {cache}"
        self._inputs = setup_inputs(command, listing, context) if command else _NO_SETUP
        self._head = spec.base or spec.start
        self._returning = False
        self.needs_setup = False
        small = [it for it in listing.copies.values() if len(it) <= _MOST_BYTES_REDACTED]
        self.secrets = {value for content in small for value in secret_values(content)}
        self.credentials = {value for content in small for value in credentials(content)}
        self.author = Author(self._inputs.everything, spec.start)

    def for_new_agent(self) -> None:
        self._start_clean(self._inputs.dependencies_only)

    def for_check(self) -> None:
        self._head = self._listing.sources[0].commit
        self._start_clean(True)

    def for_returning_agent(self, intact: bool) -> None:
        """Its ignored files and its home stay, unless `setup` must run again."""
        tree, self._returning = self.tree, True
        tree.is_scanned = False  # a person may have been there since the last turn
        stale = self._command and tree.contents.setup.manifests != self._inputs.manifests
        if stale or not intact or tree.setup_collides(self._listing):
            self._start_clean(False)
            return
        changes = survey(tree)
        tree.delete([*changes.added, *changes.too_deep])
        for folder in reversed(changes.new_folders):
            with suppress(OSError):  # it holds ignored files
                os.rmdir(tree.root + b"/" + folder)
        tree.scan()
        tree.fill(self._listing)

    def _start_clean(self, reuse_setup: bool) -> None:
        tree = self.tree
        same = reuse_setup and tree.contents.setup.inputs == self._inputs.everything
        kept = tree.strip(keep_setup=same and not tree.setup_collides(self._listing))
        tree.fill(self._listing)
        self.needs_setup = bool(self._command) and not kept
        if self.needs_setup:
            tree.renew_git(self._head)
            tree.save()

    def finish(self, setup_passed: bool) -> None:
        tree = self.tree
        if self.needs_setup:
            # A lock file that follows the agent's new dependency is part of its work.
            adopt = set(filter(is_manifest, self._listing.entries)) if self._returning else ()
            setup = tree.record_setup(adopt)
            if setup_passed:
                setup.manifests = self._inputs.manifests
                setup.inputs = None if self._returning else self._inputs.everything
        os.makedirs(tree.private, 0o700, exist_ok=True)  # where a visitor leaves a mark
        tree.renew_git(self._head)
        tree.save()
