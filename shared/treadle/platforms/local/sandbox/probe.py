"""Finds out whether a sandbox works here by running it, and says how to mend one that does not."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from treadle.contracts.errors import BadInput

Mechanism = Literal["bubblewrap", "sandbox-exec", "oci", "none"]
NAMESPACED = ("bubblewrap", "oci")  # each command has a loopback and processes of its own

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
ISOLATION = (
    *("--unshare-all", "--cap-drop", "ALL", "--hostname", "treadle"),
    *("--die-with-parent", "--new-session", "--as-pid-1"),
)
KERNEL_FOLDERS = ("--proc", "/proc", "--dev", "/dev")

_INSTALLERS = {
    "apt-get": "apt-get install -y bubblewrap",
    "dnf": "dnf install -y bubblewrap",
    "yum": "yum install -y bubblewrap",
    "pacman": "pacman -S --noconfirm bubblewrap",
    "zypper": "zypper install -y bubblewrap",
    "apk": "apk add bubblewrap",
}
# A kernel setting, the value that stops bubblewrap, and one that lets it work.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)
_WAY_OUT = "Or pass --no-sandbox, which lets agents' commands do all that you can."


def find_program(name: str, environ: Mapping[str, str]) -> str | None:
    # A relative PATH entry would find the program in a repository, which is not trusted.
    folders = filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep))
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


async def try_out(mechanism: Mechanism, environ: Mapping[str, str]) -> None:
    argv = ["/bin/sh", "-c", ":"]
    if mechanism == "sandbox-exec":
        argv = [SANDBOX_EXEC, "-p", "(version 1)(allow default)(deny network*)", *argv]
    elif mechanism == "bubblewrap":
        bwrap = find_program("bwrap", environ)
        if bwrap is None:
            raise BadInput(not_installed(environ))
        folders = ("/usr", "/bin", "/lib", "/lib64", "/nix/store")
        binds = [word for folder in folders for word in ("--ro-bind-try", folder, folder)]
        argv = [bwrap, *ISOLATION, *binds, *KERNEL_FOLDERS, *argv]
    complaint = await asyncio.to_thread(_complaint_of, argv)
    if complaint is not None:
        fix = remedy(Path("/")) if mechanism == "bubblewrap" else "Run Treadle from a plain shell."
        raise BadInput(f"The sandbox ({mechanism}) cannot start: {complaint}\n{fix}\n{_WAY_OUT}")


def _complaint_of(argv: list[str]) -> str | None:
    try:
        done = subprocess.run(
            argv, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"


def not_installed(environ: Mapping[str, str]) -> str:
    command = next((c for name, c in _INSTALLERS.items() if find_program(name, environ)), None)
    fix = f"Run: {_as_root(command)}" if command else "Install your system's bubblewrap package."
    return f"The sandbox needs bubblewrap, and there is no bwrap on PATH.\n{fix}\n{_WAY_OUT}"


def remedy(system: Path) -> str:
    """What to do on the machine whose files are at `system`, when bubblewrap is there but fails."""
    if (system / "run/.containerenv").exists():
        return "Start this container with: podman run --security-opt unmask=ALL ..."
    if (system / ".dockerenv").exists():
        return (
            "Docker's defaults forbid the namespaces it needs. Start this container with: "
            "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined ..."
        )
    for name, stops, allows in _SWITCHES:
        switch = system / "proc/sys" / name.replace(".", "/")
        if switch.exists() and switch.read_text().strip() == stops:
            command = _as_root(f"sysctl -w {name}={allows}")
            return f"This system restricts user namespaces. Run: {command}"
    return "It needs a Linux kernel that allows user namespaces: `unshare -Urn true` must work."


def _as_root(command: str) -> str:
    return command if os.geteuid() == 0 else f"sudo {command}"
