"""The SourceControl port as the service sees it: each call is a job in the repository's sandbox."""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import urlsplit

import msgspec

from treadle.contracts.callbacks import Answer, Chunks, Commit, GitJob, Order
from treadle.contracts.errors import BadInput, StorageFailed, TreadleError, Unavailable, WorkFailed
from treadle.contracts.source import SourceControl
from treadle.platforms.remote import processes, tickets
from treadle.platforms.remote.calls import raw, stub
from treadle.platforms.remote.names import digest
from treadle.platforms.remote.ports import Hosts, MachineGone, Shelf

CALL_SECONDS = 1_200
TRIES = 3
RUN = "git"  # in place of a run's id, in its tickets


class GitPort(SourceControl, Protocol):
    async def keep(
        self,
        repo: str,
        branch: str,
        base: Commit,
        commit: Commit,
        bundle: Chunks,
        old: Commit | None,
    ) -> str | None:
        """Verify an agent's commit, and put it on the branch if that is at `old`.

        If it is `base`, keep no branch. Returns where the branch is now. None is no branch.
        """


def location(project: str, url: str) -> str:
    """The `repo` of a project's URL. Projects share no mirror, as they share no credential."""
    return f"{url}#{project}"


class RemoteGit:
    def __init__(
        self,
        hosts: Hosts,
        shelf: Shelf,
        gateway: str,
        credential_of: Callable[[str, str], Awaitable[str | None]],  # by repo and project
    ) -> None:
        self._hosts, self._shelf, self._gateway = hosts, shelf, gateway
        self._credential_of = credential_of
        self.port: GitPort = stub(GitPort, self._send)

    async def _send(self, method: str, arguments: dict[str, Any]) -> Answer:
        repo = next(iter(arguments.values()))
        url, _, project = repo.partition("#")
        if urlsplit(url).scheme not in ("https", "http"):
            raise BadInput("On this platform a repository is a URL: https://HOST/PATH")
        bundle = arguments.get("bundle")
        ticket = tickets.Ticket(
            RUN,
            secrets.token_hex(16),
            GitJob(url, method, raw(arguments)),
            due=(due := time.time() + TRIES * CALL_SECONDS),
            deadline=due,
            secret=secrets.token_urlsafe(32),
            repo=repo,
            reads=bundle[0].rpartition("/")[0] + "/" if bundle else None,
        )
        order = Order(
            self._gateway, ticket.token, ticket.job, 0, await self._credential_of(repo, project)
        )
        held = await tickets.issue(self._shelf, ticket)
        try:
            for _ in range(TRIES - 1):
                with suppress(MachineGone):
                    return await self._run(repo, ticket.key, order)
            return await self._run(repo, ticket.key, order)
        except (MachineGone, Unavailable, TimeoutError) as error:
            # Not the work's fault, so its message is to come again.
            raise StorageFailed(f"The git sandbox failed: {error or 'it timed out'}") from error
        finally:
            with suppress(TreadleError):  # else the sweep does
                await held.discard()

    async def _run(self, repo: str, job: str, order: Order) -> Answer:
        reach = {urlsplit(it).hostname or "" for it in (repo, self._gateway)}
        hosts = self._hosts
        machine = await hosts.shared(digest(repo, self._gateway)[:32], reach)
        await processes.start(hosts, machine, job, order)
        if not (output := await processes.output(hosts, machine, job, CALL_SECONDS)):
            said = await processes.log(hosts, machine, job)
            await hosts.delete(machine)  # its disk may be full, or its mirror damaged
            raise WorkFailed(f"The git sandbox gave no answer. {said}")
        await hosts.exec(machine, f"rm -f {processes.TOP}/{job}.*")
        return msgspec.json.decode(output, type=Answer)
