"""The keys that the channel and its read-back share."""

import re
from typing import Annotated

from midwatch.core import config

FEISHU = "https://open.feishu.cn"


def _app_id(value: object) -> str:
    if not re.fullmatch(r"cli_\w+", found := config.text(value), re.A):
        raise ValueError('must be the App ID under "Credentials & Basic Info", such as "cli_a1b2"')
    return found


def _api_url(value: object) -> str:
    return config.url(value).removesuffix("/open-apis")


AppId = Annotated[str, _app_id]
ApiUrl = Annotated[str, _api_url]
