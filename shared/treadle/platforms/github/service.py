"""The Forges port: a repository on the operator's GitHub, and a credential that reaches it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

import aiohttp

from treadle.contracts.errors import NotFound, Unauthenticated
from treadle.contracts.forge import (
    Forge,
    ForgeTrouble,
    GitHubChoices,
    GitHubSettings,
    Hint,
    Place,
    Tier,
)
from treadle.contracts.source import SourceControl
from treadle.platforms.github import addresses, shapes, webhooks
from treadle.platforms.github.api import Allowance, Api, Memory, Token, open_session
from treadle.platforms.github.credentials import RENEW_SECONDS, Login, Minted, mint
from treadle.platforms.github.repository import GitHubRepository
from treadle.platforms.github.transfer import FromClone, InPlace, Transfer
from treadle.platforms.local.git.command import run_git


class Accounts(Protocol):
    """A project's, or with None the operator's. Read for each use, as they may be replaced."""

    async def choices(self, project: str | None) -> GitHubChoices: ...

    async def login(self, project: str | None) -> Login:
        """Its secret is empty if none is set."""

    async def webhook_secret(self, project: str) -> str | None: ...


class GitHub:
    def __init__(
        self, settings: GitHubSettings, accounts: Accounts, source: Callable[[], SourceControl]
    ) -> None:
        self._settings, self._accounts, self._source = settings, accounts, source
        self._memory = Memory()
        self._allowances: defaultdict[Login, Allowance] = defaultdict(Allowance)
        self._minted: dict[tuple[Login, str, Tier], Minted] = {}

    async def locate(self, repo: str, project: str | None) -> Place:
        web, remote = addresses.web_url(self._settings.url), self._settings.remote
        if _is_folder(repo):
            # As it is written, and as `insteadOf` rewrites it: either may be an alias.
            asks = ("config", "--get", f"remote.{remote}.url"), ("remote", "get-url", "--", remote)
            urls = [await asyncio.to_thread(run_git, repo, *it, ok=(0, 1, 2, 128)) for it in asks]
            lack = f'{repo} has no remote "{remote}" on {web}. Add one, or set github.remote.'
        else:
            urls, lack = [repo.partition("#")[0]], f"The repository is not on {web}."
        for url in urls:
            if name := addresses.repository_name(url, web):
                return Place(web, name, repo, project)
        raise NotFound(f"{lack} For GitHub Enterprise, the operator sets github.url.")

    @asynccontextmanager
    async def reach(self, place: Place, tier: Tier) -> AsyncIterator[Forge]:
        login = await self._login(place)
        method = (await self._accounts.choices(place.project)).merge_method
        async with open_session() as session:
            reading = self._api(session, place, login, "read_only")
            writing = self._api(session, place, login, tier)
            transfer: Transfer = InPlace(self._source(), place.repo)
            if _is_folder(place.repo):
                url = f"{place.url}/{place.name}.git"
                transfer = FromClone(place.repo, url, reading.token, writing.token, login.advice)
            vet = partial(_vet, writing, tier)
            yield GitHubRepository(place.name, reading, writing, transfer, method, vet)

    async def git_token(self, repo: str, project: str) -> str | None:
        """For the git sandbox, which serves all the runs on a repository, whatever their tiers."""
        try:
            place = await self.locate(repo, project)
        except NotFound:
            return None
        if not (login := await self._accounts.login(project)).secret:
            return None
        async with open_session() as session:
            return await self._api(session, place, login, "standard").token()

    async def hint(self, project: str, headers: Mapping[str, str], body: bytes) -> Hint | None:
        secret = await self._accounts.webhook_secret(project)
        if not (secret and webhooks.is_signed(secret, headers, body)):
            raise Unauthenticated("This webhook is not signed with the project's secret.")
        return webhooks.hint_in(headers, body)

    async def _login(self, place: Place) -> Login:
        if place.url != (now := addresses.web_url(self._settings.url)):
            raise ForgeTrouble(
                f"This run's pull requests are on {place.url}, and github.url is now {now}. "
                "Restore it, or start a new run."
            )
        if not (login := await self._accounts.login(place.project)).secret:
            raise ForgeTrouble(f"There is no credential for GitHub. {login.advice}")
        return login

    def _api(self, session: aiohttp.ClientSession, place: Place, login: Login, tier: Tier) -> Api:
        key, url = (login, place.name, tier), addresses.api_url(place.url)

        def forget() -> None:
            self._minted.pop(key, None)

        def api_as(token: Token) -> Api:
            allowance = self._allowances[login]
            return Api(session, url, token, allowance, self._memory, login.advice, forget)

        async def token() -> str:
            if not login.app_id:
                return login.secret
            held = self._minted.get(key)
            if not held or held.expires - time.time() < RENEW_SECONDS:
                held = self._minted[key] = await mint(api_as, login, place.name, tier)
            return held.token

        return api_as(token)


def _is_folder(repo: str) -> bool:
    return repo.startswith("/")


async def _vet(writing: Api, tier: Tier, repository: shapes.Repository) -> None:
    if tier == "read_only":
        return
    if repository.archived:
        raise ForgeTrouble(f"{repository.full_name} is archived, so it takes no pull request.")
    # `permissions` are a person's. An installation's are checked as its token is made.
    a_persons = not (await writing.token()).startswith("ghs_")
    if a_persons and repository.permissions.get("push") is False:
        raise ForgeTrouble(f"This token may not push to {repository.full_name}. {writing.advice}")
