"""A job's process in a machine. It is detached, and holds a lock for as long as it lives."""

import asyncio
import secrets

import msgspec

from treadle.contracts.callbacks import Order
from treadle.contracts.errors import Unavailable
from treadle.contracts.text import clip
from treadle.platforms.remote.ports import Hosts

TOP = "/treadle"  # the image's writable folder
OUT = f"{TOP}/out"  # holds each workspace that is not in a repository
PYTHON = "/opt/treadle/bin/python"
ONLY_JOB = "job"  # of a leased machine
IS_IDLE = f"[ ! -e {TOP}/{ONLY_JOB}.lock ] || flock -n {TOP}/{ONLY_JOB}.lock true"
WAIT_SECONDS = 20  # well within any proxy's patience
LOG_BYTES = 2_000


async def start(hosts: Hosts, machine: str, job: str, order: Order) -> None:
    """A repeat starts nothing. The order goes as a file, so that no command holds a secret."""
    file, at = f"{TOP}/order-{secrets.token_hex(8)}", f"{TOP}/{job}"
    await hosts.write(machine, file, msgspec.json.encode(order))
    script = (
        f"exec 8<{file} 9>{at}.lock && rm {file} && "
        f"if flock -n 9 && [ ! -e {at}.out ]; then "
        f"setsid {PYTHON} -I -m treadle.bootstrap.sandboxed <&8 8<&- >{at}.out 2>{at}.log & fi"
    )
    if status := await hosts.exec(machine, f"{{ {script}; }}"):
        raise Unavailable(f"The sandbox could not start its job: exit status {status}.")


async def output(hosts: Hosts, machine: str, job: str, seconds: float) -> bytes:
    """Wait for it to end. Raises TimeoutError."""
    async with asyncio.timeout(seconds):
        while await hosts.exec(machine, f"flock -w {WAIT_SECONDS} {TOP}/{job}.lock true"):
            await asyncio.sleep(0.1)
    return await hosts.read(machine, f"{TOP}/{job}.out")


async def log(hosts: Hosts, machine: str, job: str) -> str:
    at = f"{TOP}/{job}"
    await hosts.exec(machine, f"tail -c {LOG_BYTES} {at}.log >{at}.tail")
    return clip((await hosts.read(machine, f"{at}.tail")).decode(errors="replace"), LOG_BYTES)
