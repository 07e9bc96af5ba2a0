"""The Dockerfile, as far as it can be checked with no container engine."""

import json
import re
import socket
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

from tests.support.cli import eventually, finish

ROOT = Path(__file__).parents[2]


def instructions():
    found = defaultdict(list)
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if line and not line.startswith("#"):
            name, _, rest = line.partition(" ")
            found[name].append(rest)
    return found


def test_it_is_given_all_that_the_package_is_built_from():
    steps, project = instructions(), tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for it in steps["COPY"] if "--from" not in it for name in it.split()[:-1]}
    assert copied == set(re.findall("(?m)^!(.+)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)
    (package,) = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {project["project"]["readme"], Path(package).parts[0]} <= copied
    extras = steps["ARG"][0].removeprefix("EXTRAS=").split(",")
    assert set(extras) <= project["project"]["optional-dependencies"].keys()


def test_its_command_becomes_healthy_keeps_its_state_in_the_volume_and_stops(treadle):
    steps, root = instructions(), treadle.folder / "root"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def here(text):
        """With this machine's folders, a free port and loopback alone."""
        text = re.sub("/(data|repos)", lambda found: f"{root}{found[0]}", text)
        return text.replace(steps["EXPOSE"][0], port).replace("0.0.0.0", "127.0.0.1")

    volume = Path(here(steps["VOLUME"][0]))
    for folder in volume, root / "repos":
        folder.mkdir(parents=True)
    environ = dict(pair.split("=") for pair in here(steps["ENV"][0]).split())
    _, *check = json.loads(here(steps["HEALTHCHECK"][0].partition("CMD")[2]))

    def health():
        return subprocess.run([sys.executable, *check], capture_output=True).returncode

    assert health() == 1
    server = treadle.start(*json.loads(here(steps["CMD"][0])), cwd=volume, **environ)
    eventually(lambda: health() == 0 or server.poll() is not None)
    server.terminate()
    assert "Sign in as the owner" in finish(server).out
    assert list(volume.rglob("treadle.db"))
