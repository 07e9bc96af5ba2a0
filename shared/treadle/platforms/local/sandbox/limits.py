"""What one command may use of a Linux machine."""

import os
import re
import signal

from treadle.contracts.workspaces import SandboxSettings

_COUNTS_BY_NAMESPACE = (5, 14)  # older kernels count all of the user's processes


def in_namespaces(settings: SandboxSettings, bwrap: str) -> str:
    """For /bin/sh, under bubblewrap.

    Memory has no default. The only limit there is counts what a process maps, and not what it
    uses, and a sanitizer or a race detector maps terabytes.
    """
    text = in_any_sandbox(settings)
    if settings.memory_mb:
        text += _lower("-d", settings.memory_mb * 1024)
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    # A setuid bwrap may have no user namespace to count in.
    if kernel >= _COUNTS_BY_NAMESPACE and not os.stat(bwrap).st_mode & 0o4000:
        text += _lower("-u", settings.processes) + _lower("-p", settings.processes)  # bash, dash
    return text


def in_any_sandbox(settings: SandboxSettings) -> str:
    """For /bin/sh. If the machine runs out of memory, the kernel ends the command first."""
    first_to_go = "{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; "
    return first_to_go + _lower("-f", settings.file_mb * 2048)


def of_container(settings: SandboxSettings) -> list[str]:
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**21
    memory = settings.memory_mb or half
    options = [f"--memory={memory}m", f"--memory-swap={memory}m"]
    options.append(f"--pids-limit={settings.processes}")
    return options + ([f"--cpus={max(settings.cpus, 0.01):.2f}"] if settings.cpus else [])


def notes(exit_code: int | None, settings: SandboxSettings, *, in_container: bool) -> list[str]:
    if exit_code == 128 + signal.SIGXFSZ:
        return [f"A file may hold {settings.file_mb:,} MB (the operator's sandbox.file_mb)."]
    if exit_code == 128 + signal.SIGKILL and in_container:
        return ["It was killed, perhaps for its memory (the operator's sandbox.memory_mb)."]
    return []


def _lower(option: str, value: int) -> str:
    return f"ulimit {option} {value} 2>/dev/null; "  # this fails if the user's own is lower
