"""A backup is restored whole or not at all, and writes nowhere but in the home."""

import gzip
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest
from hypothesis import strategies as st

from tests.fuzz.mutants import NUMBERS, as_json, garbled, mutated, pick
from tests.fuzz.running import fuzz, surviving
from treadle.bootstrap.backups import relocate
from treadle.contracts.errors import BadInput
from treadle.platforms.local.backup.layout import DATABASE, KIND, MANIFEST, STAMP_HEADER
from treadle.platforms.local.backup.restoring import restore
from treadle.platforms.local.database import Database

TREE = "workspaces/r/trees/t"
FOLDERS = "secrets", "workspaces", "workspaces/r", "workspaces/r/trees", TREE, f"{TREE}/work"
# Even if a guard were broken, these would lead no further than the test's own folder.
NAMES = (
    *(f"{TREE}/{it}" for it in ("work/a", "work/a/b", "contents", "work/é\n", "work/" + "x" * 300)),
    *("secrets/key", "secrets/../../beside", "../beside", "secrets/", "secrets", "", ".", DATABASE),
)
TYPES = b"0", b"0", b"0", b"5", b"2", b"1", b"6", b"S", b"7"
CONTENTS = b"", b"{}", b"\x80", b"[" * 5000
PAX = STAMP_HEADER, "mtime", "size", "uid", "GNU.sparse.map", "GNU.sparse.size", "hdrcharset"
PAX_VALUES = "1 2 3 4", "1 2", "nan", "inf", "1,2", "", *map(str, NUMBERS)
HEADS = b'{"path":"/old/projects/a"}', b'"path":"/old/projects/', b"{}"


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    """Sound to SQLite, with a run's head that is not one."""
    found = []
    for head in None, *HEADS:
        Database(home := tmp_path_factory.mktemp("home")).close()
        with closing(sqlite3.connect(home / DATABASE)) as sqlite, sqlite:
            if head:
                fields = "owner, partition, id, etag, body"
                row = "orchestrator", "r", "head", 1, head
                sqlite.execute(f"INSERT INTO documents ({fields}) VALUES (?, ?, ?, ?, ?)", row)
        found.append((home / DATABASE).read_bytes())
    return found


def entry(name, content=b"", kind=b"0", **fields):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, len(content)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def backup(database, extra=(), edit=lambda manifest: json.dumps(manifest).encode()):
    entries = [entry(DATABASE, database), *(entry(it, kind=b"5") for it in FOLDERS), *extra]
    manifest = {"kind": KIND, "format": 1, "database_format": 1, "treadle": "1", "created": "now"}
    manifest |= {"home": "/old", "secrets": True, "unfinished_runs": 0}
    manifest |= {"entries": len(entries), "bytes": 10**6}
    return gzip.compress(b"".join([entry(MANIFEST, edit(manifest)), *entries, bytes(1024)]), 1)


@st.composite
def odd_entries(draw):
    kind = pick(draw, TYPES)
    pax = {pick(draw, PAX): pick(draw, PAX_VALUES) for _ in range(pick(draw, (0, 0, 1, 2)))}
    content = pick(draw, CONTENTS) if kind == b"0" else b""
    link = pick(draw, ("a", "..", "", "a\0")) * (kind in b"12")
    fields = {"linkname": link, "pax_headers": pax, "mode": pick(draw, (0o644, 0, 0o4777))}
    return entry(pick(draw, NAMES), content, kind, **fields)


def restored(folder, content):
    home = folder / "1/2/home"
    shutil.rmtree(home, ignore_errors=True)
    (file := folder / "backup.tar.gz").write_bytes(content)
    whole = False
    with surviving(BadInput):
        whole = restore(file, home, relocate, replace=False)
    assert [it.name for it in home.parent.iterdir()] == ["home"]
    assert (home / DATABASE).exists() if whole else not any(home.iterdir())
    return whole


@fuzz(80, data=st.data())
def test_a_backup_is_restored_or_refused(databases, tmp_path, data):
    draw, sound = data.draw, databases[0]
    match pick(draw, ("entries", "entries", "manifest", "database", "file")):
        case "entries":
            content = backup(sound, draw(st.lists(odd_entries(), min_size=1, max_size=3)))
        case "manifest":
            content = backup(sound, edit=lambda it: draw(garbled(as_json(mutated(it)))))
        case "database":
            content = backup(draw(garbled(st.sampled_from(databases))))
        case "file":
            content = draw(garbled(st.just(backup(sound))))
    restored(tmp_path, content)


def test_the_backup_that_these_start_from_is_sound(databases, tmp_path):
    assert restored(tmp_path, backup(databases[0]))


def test_a_damaged_record_of_a_run_is_refused(databases, tmp_path):
    assert not any(restored(tmp_path, backup(it)) for it in databases[1:3])
