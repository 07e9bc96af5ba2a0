"""aiogram on our connection, with its errors as the port's."""

from typing import Any, TypeVar

import aiohttp
from aiogram import Bot, exceptions
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.methods import TelegramMethod
from aiogram.utils.token import TokenValidationError, validate_token
from yarl import URL

from treadle.contracts.echoes import without_echoes
from treadle.contracts.errors import BadInput, Unavailable
from treadle.platforms.chat import remote

T = TypeVar("T")

_STATUSES: dict[type, int] = {
    exceptions.TelegramUnauthorizedError: 401,
    exceptions.TelegramNotFound: 401,  # the token is part of the path
    exceptions.TelegramBadRequest: 400,
    exceptions.TelegramMigrateToChat: 400,
    exceptions.TelegramForbiddenError: 403,
    exceptions.TelegramEntityTooLarge: 413,
}


class GetRawUpdates(TelegramMethod[list[dict[str, Any]]]):
    """aiogram's own refuses a whole batch for one update that it does not know."""

    __returning__ = list[dict[str, Any]]
    __api_method__ = "getUpdates"

    offset: int | None
    timeout: int
    allowed_updates: list[str]


class Api(AiohttpSession):
    def __init__(self, url: URL, token: str) -> None:
        try:
            validate_token(token)
        except TokenValidationError:
            raise BadInput(
                "The secret for bot_token is not a Telegram token, which looks like 123456:ABC-DEF."
            ) from None
        super().__init__(api=TelegramAPIServer.from_base(str(url)), timeout=remote.TRANSFER_SECONDS)
        self.http = remote.new_session(url)
        self._bot = Bot(token, self)

    async def create_session(self) -> aiohttp.ClientSession:
        return self.http

    def file_url(self, path: str) -> URL:
        return URL(self.api.file_url(self._bot.token, path))

    async def call(self, method: TelegramMethod[T], seconds: int | None = None) -> T:
        try:
            return await self._bot(method, seconds)
        except exceptions.TelegramRetryAfter as error:
            raise remote.rate_limited("Telegram", error.retry_after) from None
        except (exceptions.ClientDecodeError, UnicodeError):
            raise Unavailable("Telegram's answer cannot be read.") from None
        except exceptions.TelegramAPIError as error:
            detail = without_echoes(str(error.message), [self._bot.token.partition(":")[2]], "...")
            raise remote.failure("Telegram", _STATUSES.get(type(error), 503), detail) from None
