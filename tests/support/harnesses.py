"""Real harnesses for tests: the Copilot runtime, Copilot's CLI over ACP, and a small ACP agent.

    treadle.settings(SETTINGS)
    treadle.graph({"id": "a", "primary_agent": AGENTS["copilot"]})
    model.respond = lambda request: shell(request, "echo hi > a.txt")

A task's description is in `task_of(request)`, among the harness's own words.
"""

import json
import os
import sys
from pathlib import Path

from tests.support.model_server import call

PACKAGES = Path(__file__).parents[2] / "scripts/harness_tools/node_modules/@github"
UNPACKED = str(PACKAGES.parent / ".unpacked")  # once, or each workspace would get 235 MB
SMALL_AGENT = str(Path(__file__).with_name("acp_agent.py"))


def _installed(pattern):
    found = sorted(PACKAGES.glob(pattern))
    return str(found[0] if found else PACKAGES / "missing: scripts/test installs it")


def small_agent(*flaws, **more):
    return {
        "command": [os.path.realpath(sys.executable), "-I", "-S", SMALL_AGENT, *flaws],
        "env": {"AGENT_STATE": "{state}"},
        "readable": [SMALL_AGENT, sys.base_prefix],
    } | more


HARNESSES = {
    "copilot": {"command": [_installed("copilot-sdk-*/prebuilds/*/copilot-runtime")]},
    "copilot_cli": {
        "command": [_installed("copilot-*/copilot"), "--acp"],
        "env": {"COPILOT_PKG_CACHE_HOME": UNPACKED},
        "readable": [UNPACKED],
    },
    "small": small_agent(),
}
AGENTS = {
    "builtin": {"framework": "builtin"},
    "copilot": {"framework": "copilot"},
    "copilot_cli": {"framework": "acp", "harness": "copilot_cli"},
    "small": {"framework": "acp", "harness": "small"},
}


def settings_for(harnesses):
    """As lines of treadle.toml."""
    lines = []
    for name, keys in harnesses.items():
        flat = {key: value for key, value in keys.items() if key != "env"}
        flat |= {f"env.{key}": value for key, value in keys.get("env", {}).items()}
        lines += [f"[harnesses.{name}]", *(f"{key} = {json.dumps(it)}" for key, it in flat.items())]
    return "\n".join(lines) + "\n"


SETTINGS = settings_for(HARNESSES)


def task_of(request):
    return "\n".join(request.user_texts)


def shell(request, command):
    """A call to whichever tool runs commands in the harness that is asking."""
    if "exec" in request.tools:
        return call("exec", command=command)
    if "exec_command" in request.tools:
        return call("exec_command", cmd=command)
    (tool,) = {"bash", "Bash", "run_shell_command"}.intersection(request.tools)
    return call(tool, command=command, description="A command")
