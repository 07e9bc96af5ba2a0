"""Which addresses a URL may be fetched from."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable

from treadle.contracts.addresses import is_public
from treadle.contracts.errors import Forbidden, Unavailable
from treadle.platforms.local.sandbox.hosts import Target, allowed_targets, matches_wildcard

Resolver = Callable[[Target], Awaitable[list[str]]]


async def system_resolver(target: Target) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(*target, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class Egress:
    def __init__(
        self,
        allow: Iterable[str],
        resolve: Resolver = system_resolver,
        public: Callable[[str], bool] = is_public,
    ) -> None:
        self._allowed, self._resolve, self._public = allowed_targets(allow), resolve, public

    def lists(self, target: Target) -> bool:
        return target in self._allowed or matches_wildcard(target, self._allowed)

    async def addresses(self, target: Target, *, any_host: bool) -> list[str]:
        """Connect to these and to no other: a second look-up may be answered differently."""
        # Before the look-up, which would itself tell the name to whoever serves its domain.
        if not (any_host or self.lists(target)):
            raise Forbidden(
                f'{target} is not an allowed host. The operator can add "{target.entry}" to '
                "network.allow, or widen web.fetch."
            )
        try:
            found = await self._resolve(target)
        except (OSError, UnicodeError):
            found = []
        if not found:
            raise Unavailable(f"The name {target.host} is not known.")
        if not all(self._permits(address, target.port) for address in found):
            raise Forbidden(
                f"{target} has a private address. The operator can allow it by adding that "
                "address itself, with its port, to network.allow."
            )
        return found

    def _permits(self, address: str, port: int) -> bool:
        names = [address, "localhost"] if ipaddress.ip_address(address).is_loopback else [address]
        return self._public(address) or any(Target(name, port) in self._allowed for name in names)
