"""fsspec's HTTP file system, with retries. Its S3 file system has its own."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFile, HTTPFileSystem

T = TypeVar("T")

_PAUSES = 0.2, 0.5, 1.0, 2.0, 4.0  # at most this many seconds before each further attempt
_PASSING_STATUSES = 408, 429, 500, 502, 503, 504


class RetryingHttp(HTTPFileSystem):  # type: ignore[misc]
    """A file is missing only if the server says so. fsspec takes any failure for that."""

    async def _info(self, url: str, **options: Any) -> Any:
        ask = partial(super()._info, url, **options)

        async def unmasked() -> Any:
            try:
                return await ask()
            except FileNotFoundError as error:
                if error.__cause__ is None or _is_denial(error.__cause__):
                    raise
                raise error.__cause__ from None

        return await _retried(unmasked)

    async def _exists(self, path: str, **options: Any) -> bool:
        try:
            await self._info(path)
        except FileNotFoundError:
            return False
        return True

    async def _cat_file(self, *arguments: Any, **options: Any) -> Any:
        return await _retried(partial(super()._cat_file, *arguments, **options))

    def _open(self, *arguments: Any, **options: Any) -> Any:
        file = super()._open(*arguments, **options)
        if isinstance(file, HTTPFile):
            file.cache.fetcher = partial(self._fetch_range, file)
        return file

    def _fetch_range(self, file: Any, start: int, stop: int) -> Any:
        return sync(self.loop, _retried, partial(file.async_fetch_range, start, stop))


async def _retried(request: Callable[[], Awaitable[T]]) -> T:
    for pause in _PAUSES:
        try:
            return await request()
        except Exception as error:
            if not _is_passing(error):
                raise
        await asyncio.sleep(pause * random.uniform(0.5, 1))  # so that tasks do not return together
    return await request()


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in _PASSING_STATUSES
    dropped = aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError
    return isinstance(error, dropped) and not isinstance(error, aiohttp.ClientSSLError)


def _is_denial(error: BaseException) -> bool:
    """Whether the server says that it has no such file. A bucket's web address says it with 403."""
    return isinstance(error, aiohttp.ClientResponseError) and error.status in (400, 403, 404, 410)
