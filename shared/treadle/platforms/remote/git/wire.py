"""Git's commands that reach a remote, with a credential that only they see."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Mapping

from treadle.contracts.echoes import without_echoes
from treadle.contracts.errors import StorageFailed, WorkFailed
from treadle.platforms.local.git.command import run_git

PASSING = re.compile(
    r"Could not resolve|Failed to connect|Couldn't connect|timed out|error: (408|429|5\d\d)"
    r"|Empty reply|Connection reset|early EOF|hung up unexpectedly"
)
REFUSED = re.compile(r"could not read Username|Authentication failed|error: 40[13]")
MOVED = re.compile("stale info|failed to update ref|cannot lock|old value|failure")


class Declined(WorkFailed):
    """The remote will not take a push, as for a protected branch."""


class Wire:
    """An outage of the remote is StorageFailed."""

    def __init__(
        self,
        repo: str,
        url: str,
        credential: str | None,
        advice: str,
        settings: Mapping[str, str] = {},
    ) -> None:
        """`credential` is a token, or USER:TOKEN. `advice` says where it is set."""
        self._repo, self._url, self._advice = repo, url, advice
        self._secrets: list[str] = []
        pairs = [
            *settings.items(),
            (f"http.{url}.followRedirects", "false"),  # which could take the credential elsewhere
            ("credential.helper", ""),
        ]
        if credential:
            login = credential if ":" in credential else f"x-access-token:{credential}"
            self._secrets = [b64encode(login.encode()).decode(), login.partition(":")[2]]
            # For this URL alone. The empty value drops a header that a CI checkout has left.
            header = f"http.{url}.extraHeader"
            pairs += (header, ""), (header, f"Authorization: Basic {self._secrets[0]}")
        self._environ = {"GIT_CONFIG_COUNT": str(len(pairs))}
        for number, (key, value) in enumerate(pairs):
            self._environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    async def git(self, *args: str) -> str:
        try:
            said = await asyncio.to_thread(run_git, self._repo, *args, env=self._environ)
        except WorkFailed as error:
            said = self._redacted(str(error))
            if PASSING.search(said):
                raise StorageFailed(said) from None
            raise WorkFailed(f"{said} {self._advice}" if REFUSED.search(said) else said) from None
        return self._redacted(said)

    async def push(self, moves: Mapping[str, tuple[str | None, str | None]]) -> bool:
        """Compare and swap each ref, from its old commit to its new. False if one has moved."""
        leases = [f"--force-with-lease={ref}:{old or ''}" for ref, (old, _) in moves.items()]
        updates = [f"{new or ''}:{ref}" for ref, (_, new) in moves.items()]
        # Not --porcelain, which prints "Done" even if the connection failed.
        only = "--quiet", "--no-follow-tags", "--recurse-submodules=no"
        try:
            await self.git("push", *only, *leases, self._url, *updates)
        except WorkFailed as error:
            if not (refusal := re.search(r"! (\[.+?\]) +(?:\S+ -> )?(\S+) (.*)", str(error))):
                raise
            if MOVED.search(refusal[1] + refusal[3]):
                return False
            said = " ".join(" ".join(re.findall(r"remote: (.*)", str(error))).split())
            why = f"{refusal[1]} {refusal[3]} {said}".strip()[:1_500]
            raise Declined(f"The remote refused a push to {refusal[2]}: {why}") from None
        return True

    def _redacted(self, text: str) -> str:
        return without_echoes(text, self._secrets)
