"""Files, both ways."""

from urllib.parse import urlsplit

from midwatch.channels.slack.api import Api, Json, SlackError
from midwatch.channels.web import TRANSFER_WITHIN_S, CallFailed
from midwatch.core.errors import Hopeless
from midwatch.core.types import Attachment


async def download(api: Api, file_id: str) -> bytes:
    try:
        about = await _about(api, file_id)
    except SlackError as error:
        if error.kind in ("rejected", "unreachable"):
            raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
        raise
    url = str(about.get("url_private_download") or about.get("url_private"))
    if not _is_slack_s(url, api.web.root):
        raise Hopeless("an attached file is not held by Slack, so it was not downloaded")
    return await api.web.download(url, headers={"Authorization": f"Bearer {api.token}"})


def _is_slack_s(url: str, root: str) -> bool:
    theirs, ours = urlsplit(url), urlsplit(root)
    is_below = theirs.scheme == "https" and (theirs.hostname or "").endswith(f".{ours.hostname}")
    return is_below or theirs[:2] == ours[:2]


async def upload(api: Api, file: Attachment) -> str:
    """Gives its id. Nobody sees it until it is shared, so a failure here is never `unknown`."""
    try:
        place = await api.call(
            "files.getUploadURLExternal", filename=file.name, length=len(file.data)
        )
        url = str(place.get("upload_url"))
        response = await api.web.call("POST", url, data=file.data, within_s=TRANSFER_WITHIN_S)
        if response.status != 200:
            raise response.failure()
    except CallFailed as error:
        if error.kind == "unknown":
            error.kind = "refused"
        raise
    return str(place.get("file_id"))


async def shared_as(api: Api, file_id: str, chat: str) -> str | None:
    """The `ts` of the message that shows it, once there is one."""
    for shares in ((await _about(api, file_id)).get("shares") or {}).values():
        for share in shares.get(chat, ()):
            return str(share["ts"])
    return None


async def _about(api: Api, file_id: str) -> Json:
    return (await api.call("files.info", file=file_id)).get("file") or {}
