"""Downloads an attachment. Its signed link needs no token, and expires after about a day."""

from midwatch.channels.discord import messages
from midwatch.channels.discord.api import Api
from midwatch.channels.web import CallFailed
from midwatch.core.errors import Hopeless


async def fetch(api: Api, handle: str) -> bytes:
    channel, message, file, url = handle.split(" ", 3)
    try:
        return await _download(api, url)
    except Hopeless:
        fresh = await _fresh_link(api, f"/channels/{channel}/messages/{message}", file)
        if fresh == url:
            raise
    return await _download(api, fresh)


async def _download(api: Api, url: str) -> bytes:
    if not api.is_own_url(url, "https", ".discordapp.com", ".discordapp.net"):
        raise Hopeless("an attached file is not on one of Discord's hosts")
    return await api.web.download(url)


async def _fresh_link(api: Api, path: str, file: str) -> str:
    try:
        message = await api.get(path)
    except CallFailed as error:
        if error.kind == "rejected":
            raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
        raise
    for each in messages.attachments(message):
        if each["id"] == file:
            return str(each["url"])
    raise Hopeless("an attached file has been removed")
