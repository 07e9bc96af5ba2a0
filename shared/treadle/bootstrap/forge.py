"""GitHub, with the credentials of the operator or of a project. Loaded only for a pull request."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treadle.contracts.access import Access
from treadle.contracts.errors import Forbidden, NotFound, Unavailable
from treadle.contracts.forge import (
    CREDENTIAL,
    WEBHOOK_SECRET,
    ForgeTrouble,
    GitHubChoices,
    GitHubSettings,
)
from treadle.contracts.source import SourceControl
from treadle.platforms.github.credentials import Login
from treadle.platforms.github.service import GitHub

VARIABLES = ("TREADLE_SECRET_GITHUB", "GITHUB_TOKEN")


@dataclass(frozen=True)
class Accounts:
    """A project never gets the operator's credential."""

    settings: GitHubSettings
    environ: Mapping[str, str]
    access: Callable[[], Access]

    async def choices(self, project: str | None) -> GitHubChoices:
        return (await self.access().configuration(project)).github if project else self.settings

    async def login(self, project: str | None) -> Login:
        app_id = (await self.choices(project)).app_id
        what = "the App's private key" if app_id else "a token that may write to the repository"
        if project:
            advice = f'Set the project\'s secret "{CREDENTIAL}", with the purpose git, to {what}.'
            secret = await self._of_project(project, CREDENTIAL, advice)
        elif app_id:
            advice = f"Set github.private_key_file to the file of {what}."
            secret = self._key_file(advice) or self.environ.get(VARIABLES[0], "")
        else:
            name = next((it for it in VARIABLES if self.environ.get(it, "").strip()), VARIABLES[1])
            advice, secret = f"Set {name} to {what}.", self.environ.get(name, "")
        secret = secret.strip()
        if not (app_id or (secret.isascii() and secret.isprintable() and " " not in secret)):
            raise ForgeTrouble(f"That is no token. A private key needs github.app_id. {advice}")
        return Login(secret, app_id, advice)

    async def webhook_secret(self, project: str) -> str | None:
        with suppress(NotFound, Forbidden):
            return (await self.access().git_key(project, WEBHOOK_SECRET)).strip()
        return None

    async def _of_project(self, project: str, name: str, advice: str) -> str:
        try:
            return await self.access().git_key(project, name)
        except NotFound:
            return ""
        except (Forbidden, Unavailable) as error:
            raise ForgeTrouble(f"{error} {advice}") from None

    def _key_file(self, advice: str) -> str:
        if not (name := self.settings.private_key_file):
            return ""
        try:
            return Path(os.path.expanduser(name)).read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise ForgeTrouble(f"{name}: {error.strerror}. {advice}") from None


def github(
    settings: GitHubSettings,
    environ: Mapping[str, str],
    source: Callable[[], SourceControl],
    access: Callable[[], Access],
) -> GitHub:
    return GitHub(settings, Accounts(settings, environ, access), source)


async def operators_reach(
    settings: GitHubSettings,
    environ: Mapping[str, str],
    source: Callable[[], SourceControl],
    repo: str,
) -> str:
    """Tries the operator's credential as the start of a run does. It changes nothing."""

    def no_project() -> Access:
        raise AssertionError("the operator's credential is no project's")

    forge = github(settings, environ, source, no_project)
    place = await forge.locate(repo, None)
    async with forge.reach(place, "standard") as repository:
        name, branch = await repository.inspect()
    return f"{name} on {place.url} takes pull requests into {branch}"
