"""What every command gets from this machine: worked out once, and then reused."""

import os
from collections.abc import Mapping, Sequence

from treadle.contracts.workspaces import SandboxSettings
from treadle.platforms.local.sandbox import environment, package_tools, system
from treadle.platforms.local.sandbox.probe import find_program
from treadle.platforms.local.sandbox.toolchains import Toolchains, expand, user_home
from treadle.platforms.local.sandbox.view import View, within


class Survey:
    def __init__(
        self,
        environ: Mapping[str, str],
        settings: SandboxSettings,
        hidden: Sequence[str],
        *,
        in_image: bool,
    ) -> None:
        """An image brings its own system and toolchains."""
        hidden = [os.path.realpath(path) for path in hidden]
        active = [path for path in [environ.get("VIRTUAL_ENV")] if path]
        tools = Toolchains(environ, [*hidden, *active])
        self.indexes = package_tools.discover(environ, with_defaults=False)
        chosen = [expand(path, environ) for path in settings.readable]

        # Of two rules on one path, the later one holds.
        self.view = view = View()
        view.set("hide", [user_home(environ)])
        view.set("read", [] if in_image else [*system.readable(), *tools.readable])
        view.set("read", filter(tools.may_show, self.indexes.readable))
        view.set("hide", [*system.secrets(user_home(environ), tools.prefixes), *active])
        view.set("read", [path for path in chosen if not within(os.path.realpath(path), *hidden)])

        # Indexes are named to every command, though only `setup` can reach them: uv and cargo
        # would take another index for a change, and try to resolve everything again.
        self.variables = environment.inherited(environ) | self.indexes.variables
        self.passed = {name: environ[name] for name in settings.pass_env if name in environ}
        self.bash = None
        if in_image:
            for name in ("LANGUAGE", "LC_ALL", "LC_CTYPE"):  # it is unlikely to have the user's
                self.variables.pop(name, None)
            self.variables["LANG"] = "C.UTF-8"
        else:
            self.variables |= tools.variables | {"PATH": os.pathsep.join(tools.path) or os.defpath}
            self.bash = find_program("bash", self.variables)
