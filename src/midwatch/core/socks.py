"""Connections through a SOCKS 5 proxy."""

from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from midwatch.core.http import ProxyFailed


class SocksConnector(ProxyConnector):
    @classmethod
    def to(cls, proxy: str, **options: Any) -> aiohttp.TCPConnector:
        """The proxy looks names up: where one is needed, the local DNS is seldom to be trusted."""
        url = urlsplit(proxy)
        user, password = (each and unquote(each) for each in (url.username, url.password))
        host, port = url.hostname or "", url.port or 1080
        return cls(host, port, username=user, password=password, rdns=True, **options)

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        try:
            return await super().connect(*args, **kwargs)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError, EOFError) as error:
            raise ProxyFailed(f"the SOCKS proxy failed: {error}") from None
