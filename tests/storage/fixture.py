"""Opens the home in format1/, which make_fixture.py made with the first release of that format."""

import gzip
import io
import itertools
import json
import sqlite3
import tarfile
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import msgspec

from tests.support.chat import chatting
from tests.support.model_server import say
from tests.support.repos import git
from tests.support.webhook import Webhook
from treadle.bootstrap import local
from treadle.bootstrap.backups import relocate
from treadle.contracts.errors import TreadleError
from treadle.contracts.settings import ChannelEntry
from treadle.interfaces.client.table import all_operations, request_of
from treadle.platforms.local.backup.restoring import restore

FOLDER = Path(__file__).with_name("format1")
ROOT = "/tmp/treadle-fixture"  # where it was made
CHANNELS = {"team": ChannelEntry("webhook", options={"reply_url": "http://127.0.0.1:1/replies"})}


def recorded(name):
    return json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))


def unpack(folder):
    """Restores the home, and points its records at copies of its repositories."""
    restore(FOLDER / "home.tar.gz", home := folder / "home", relocate, replace=False)
    for bundle in FOLDER.glob("*.bundle"):
        git(folder, "init", "-q", "-b", "unborn", repo := folder / "repos" / bundle.stem)
        git(repo, "fetch", "-q", bundle, "refs/heads/*:refs/heads/*")
        git(repo, "checkout", "-q", "main")
    rewrite(home, f"{ROOT}/repos", f"{folder}/repos")
    return home


def rewrite(home, old, new):
    """For what was outside the home, and is now elsewhere."""
    with closing(sqlite3.connect(home / "treadle.db")) as sqlite, sqlite:
        for table, column in ("documents", "body"), ("outbox", "body"), ("blobs", "content"):
            moved = f"{column} = CAST(replace({column}, ?1, ?2) AS BLOB) WHERE instr({column}, ?3)"
            sqlite.execute(f"UPDATE {table} SET {moved}", (old, new, old.encode()))
    for path in home.glob("workspaces/*/trees/*/tenancy"):
        text = json.dumps(msgspec.msgpack.decode(path.read_bytes())).replace(old, new)
        path.write_bytes(msgspec.msgpack.encode(json.loads(text)))


@asynccontextmanager
async def opened(folder, now):
    """Nothing is driven until a test asks for it. The clock stands at `now`."""
    with (
        patch.object(local, "Ports", partial(local.Ports, clock=lambda: now)),
        patch("treadle.platforms.local.switchboard.Switchboard.watch"),
    ):
        respond = lambda _: say("Carried on.")  # noqa: E731
        async with chatting(folder, respond, Webhook.secrets, channels=CHANNELS) as rig:
            yield rig


def endpoint_of(rig):
    """What a project's run keeps of the address of its model."""
    models = rig.local.engine.engine.ports.models
    return models.choose_for("any", "openai:test-model", None).endpoint


async def answer(rig, name, fields):
    operation = all_operations()[name]
    try:
        got = await rig.service.call(rig.admin, operation, request_of(operation, fields))
    except TreadleError as error:
        return {"refused": error.code}
    if name == "runs.export":  # its content holds paths, and its compression may change
        return tarfile.open(fileobj=io.BytesIO(got.content + gzip.compress(bytes(1024)))).getnames()
    text = msgspec.json.encode(got).decode().replace(str(rig.local.engine.home.parent), ROOT)
    shown = json.loads(text)
    if name == "runs.selection" and not shown["repository"]:
        del shown["fingerprint"]  # of a plan that names a folder in the home
    return shown


def questions(operation, known):
    """Its input, for each combination of the known values of its fields."""
    fields = msgspec.structs.fields(operation.input)
    names = [it.name for it in fields if it.required or it.name == "project_id"]
    for values in itertools.product(*(known.get(name, ()) for name in names)):
        yield dict(zip(names, values, strict=True))
