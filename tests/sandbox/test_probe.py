import subprocess
import sys

import pytest

from treadle.contracts.errors import BadInput
from treadle.platforms.local.sandbox.probe import remedy


async def test_a_working_sandbox_passes(either):
    await either.open().probe(["git", "sh"])
    assert not either.private.exists()


@pytest.mark.parametrize("manager", ["apt-get", "dnf", "pacman", "zypper", "apk"])
async def test_without_bubblewrap_it_gives_the_install_command(machine, manager):
    machine.environ["PATH"] = str(machine.program(f"bin/{manager}", "").parent)
    with pytest.raises(BadInput, match=rf"Run: (sudo )?{manager} .* bubblewrap\n.*--no-sandbox"):
        await machine.open().probe()


async def test_an_installed_bubblewrap_is_really_run(machine):
    machine.program("bin/bwrap", "echo 'setting up uid map: Permission denied' >&2; exit 1")
    machine.on_path("bin")
    with pytest.raises(BadInput, match=r"(?s)uid map: Permission denied.*--no-sandbox"):
        await machine.open().probe()


@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        (".dockerenv", "", "docker run --security-opt seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "userns=0"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "0\n", "unshare"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces"),
    ],
)
def test_the_fix_fits_the_machine(machine, file, text, fix):
    machine.write(file, text)
    assert fix in remedy(machine.user)


async def test_programs_are_looked_for_inside(machine):
    machine.program("venv/bin/in-venv", "")
    machine.write("venv/pyvenv.cfg", "")
    machine.on_path("venv/bin")
    with pytest.raises(BadInput, match=r"cannot find 'in-venv', 'absent'\."):
        await machine.open().probe(["git", "in-venv", "absent"])


async def test_a_programs_name_stays_text(either):
    mark = either.top / "ran"
    names = [f"$(touch {mark})", f"x'; touch {mark}; '", "-p", "a\0b", "\x1b[2J", ""]
    with pytest.raises(BadInput) as refusal:
        await either.open().probe([*names, *map(str, range(10_000))])
    assert all(repr(name[:80]) in str(refusal.value) for name in names)
    assert not mark.exists()


def test_a_probe_loads_little(machine):
    script = f"""
import asyncio, pathlib, sys
from treadle.contracts.workspaces import SandboxSettings
from treadle.platforms.local.sandbox import open_sandbox
asyncio.run(open_sandbox("native", environ={machine.environ!r}, settings=SandboxSettings(),
                         home=pathlib.Path({str(machine.home)!r})).probe())
print(*(name for name in sys.modules if ".sandbox." in name))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert loaded.split() == ["treadle.platforms.local.sandbox.probe"]
