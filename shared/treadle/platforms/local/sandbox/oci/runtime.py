"""Which runtime and image a container gets: those asked for, if allowed and if they are there."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from treadle.contracts.errors import BadInput
from treadle.contracts.text import clip, inert
from treadle.contracts.workspaces import Container, SandboxSettings
from treadle.platforms.local.sandbox.probe import find_program

_RUNTIMES = ("docker", "podman")
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/:@-]{0,400}")
_ANSWER_SECONDS = 60
_NATIVE = "Or use `sandbox: native`, which needs no container."


class Runtime(NamedTuple):
    program: str
    image: str  # its id, which can mean nothing else to the runtime
    options: list[str]  # those that depend on the runtime


def choose(asked: Container, settings: SandboxSettings, environ: Mapping[str, str]) -> Runtime:
    """It blocks. BadInput, with the fix."""
    image = _allowed_image(asked, settings)
    if sys.platform != "linux":
        raise BadInput(f"`sandbox: oci` works only on Linux. {_NATIVE}")
    program = _program(asked, settings, environ)
    name = os.path.basename(program)
    info = _ask([program, "info", "--format", "{{json .}}"], environ)
    try:
        facts = json.loads(info.stdout)
    except ValueError:
        facts = None
    # Without a daemon, some versions of Docker still succeed, and list the errors.
    if info.returncode or not isinstance(facts, dict) or facts.get("ServerErrors"):
        raise BadInput(
            f"{name} does not work: {_said(info)}\nMend it until `{name} info` succeeds. {_NATIVE}"
        )
    found = _ask([program, "image", "inspect", "--format", "{{.Id}}", "--", image], environ)
    if found.returncode:
        raise BadInput(
            f'{name} has no image "{image}", and Treadle downloads none. '
            f"Build it, or run: {name} pull {image}"
        )
    if podman := facts.get("host"):  # whatever its name: `docker` may be a link to it
        options = ["--detach-keys=", *_as_user()]
        options += ["--userns=keep-id"] if podman["security"]["rootless"] else []
    elif "name=rootless" in (facts.get("SecurityOptions") or ()):
        options = ["--user=0:0"]  # there, the container's root is the user
    else:
        options = ["--userns=host", *_as_user()]
    return Runtime(program, found.stdout.strip(), options)


def _allowed_image(asked: Container, settings: SandboxSettings) -> str:
    if not (image := asked.image or settings.image):
        raise BadInput(
            "`sandbox: oci` needs an image. Name one in isolation.image, or as sandbox.image in "
            "your own treadle.toml."
        )
    if not _IMAGE.fullmatch(image):
        raise BadInput(f'{image[:200]!r} is not the name of an image, such as "python:3.13".')
    if image != settings.image and not any(fnmatchcase(image, it) for it in settings.images):
        raise BadInput(
            f'isolation.image: "{image}" is not allowed. If they trust it, the operator can add '
            f'this to their own treadle.toml:\n[sandbox]\nimages = ["{image}"]'
        )
    return image


def _program(asked: Container, settings: SandboxSettings, environ: Mapping[str, str]) -> str:
    if asked.runtime and settings.runtime not in (None, asked.runtime):
        raise BadInput(
            f"isolation.runtime: the operator's sandbox.runtime allows only {settings.runtime}. "
            "Remove this key."
        )
    names = [named] if (named := asked.runtime or settings.runtime) else _RUNTIMES
    for name in names:
        if program := find_program(name, environ):
            return program
    raise BadInput(
        f"`sandbox: oci` needs {' or '.join(names)}, and there is none on PATH. "
        f"Install your system's {names[-1]} package. {_NATIVE}"
    )


def _as_user() -> list[str]:
    return [f"--user={os.getuid()}:{os.getgid()}"]


def _ask(argv: list[str], environ: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            argv,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInput(f"`{shlex.join(argv[:2])}` failed: {error}\n{_NATIVE}") from None


def _said(done: "subprocess.CompletedProcess[str]") -> str:
    return inert(clip(done.stderr.strip(), 1_000), keep="\n") or "it gave no reason"
