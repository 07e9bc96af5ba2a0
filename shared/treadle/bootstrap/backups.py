"""What a backup must know of the owners' records."""

import hashlib
import sqlite3

import msgspec

from treadle.contracts.records import changed
from treadle.owners.orchestrator.documents import RunHead
from treadle.owners.orchestrator.open_runs import Marker, partition_of
from treadle.owners.orchestrator.operations import OWNER

HEAD = f"documents WHERE owner = '{OWNER}' AND id = 'head'"


def unfinished_runs(sqlite: sqlite3.Connection) -> set[str]:
    """With those that have a message waiting, as a cancelled turn has yet to keep its work."""
    waiting = sqlite.execute(
        f"SELECT partition FROM {HEAD} AND partition IN (SELECT run FROM outbox)"
    )
    runs = {run for (run,) in waiting}
    query = "SELECT body FROM documents WHERE owner = ? AND partition GLOB ?"
    for (body,) in sqlite.execute(query, (OWNER, partition_of("*"))):
        run = msgspec.json.decode(body, type=Marker).run
        for (head,) in sqlite.execute(f"SELECT body FROM {HEAD} AND partition = ?", (run,)):
            if msgspec.json.decode(head, type=RunHead).resumable:
                runs.add(run)
    return runs


def relocate(sqlite: sqlite3.Connection, old_home: str, new_home: str) -> None:
    """Conversations, and a project's runs that have no repository, work in folders of the home."""
    for folder in ("conversations", "projects") if old_home != new_home else ():
        # Inside a text the quotes would be escaped, so this finds only a record's own field.
        old, new = (
            msgspec.json.encode({"path": f"{home}/{folder}/"})[1:-2]
            for home in (old_home, new_home)
        )
        sqlite.execute(
            "UPDATE outbox SET body = CAST(replace(body, ?, ?) AS BLOB) WHERE instr(body, ?)",
            (old, new, old),
        )
        query = f"SELECT rowid, body FROM {HEAD} AND instr(body, ?)"
        for row, body in sqlite.execute(query, (old,)).fetchall():
            try:
                head = msgspec.json.decode(body.replace(old, new), type=RunHead)
                found = sqlite.execute("SELECT content FROM blobs WHERE digest = ?", (head.plan,))
                plan = found.fetchone()[0].replace(old, new)
            except (ValueError, TypeError, RecursionError):
                raise sqlite3.DatabaseError("a run's record or its plan is damaged") from None
            head = changed(head, plan=hashlib.sha256(plan).hexdigest())
            sqlite.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (head.plan, plan))
            update = "UPDATE documents SET body = ? WHERE rowid = ?"
            sqlite.execute(update, (msgspec.json.encode(head), row))
