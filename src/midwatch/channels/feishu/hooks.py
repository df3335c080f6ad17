"""Opens Feishu's calls to the webhook."""

import hmac
import json
from base64 import b64decode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from midwatch.channels.feishu.messages import ODD
from midwatch.core.clock import Clock

# The last retry comes after 7.1 hours, and may bear the first one's time. A replay within this
# is harmless, since its message id is known.
_OLDEST_S = 8 * 3_600
_AHEAD_S = 300
_CHALLENGE_BYTES = 4_096


class Hooks:
    def __init__(self, encrypt_key: str, verification_token: str, clock: Clock) -> None:
        self._key = encrypt_key.encode()
        self._token = verification_token.encode()
        self._clock = clock

    def challenge(self, body: bytes) -> str | None:
        """The check of the URL is encrypted but not signed. All its failures look alike from
        outside, or they would help to decrypt a captured event."""
        if len(body) > _CHALLENGE_BYTES:
            return None
        try:
            found = self.decrypt(body)
            if found["type"] == "url_verification" and self._is_token(found["token"]):
                return str(found["challenge"])
        except ODD:
            pass
        return None

    def is_signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Plain SHA-256, and no HMAC."""
        at = headers.get("X-Lark-Request-Timestamp", "")
        if not (at.isascii() and at.isdecimal() and len(at) < 20):
            return False
        head = (at + headers.get("X-Lark-Request-Nonce", "")).encode(errors="replace")
        ours = sha256(head + self._key + body).hexdigest().encode()
        offered = headers.get("X-Lark-Signature", "").encode(errors="replace")
        age_s = self._clock.now_ms() / 1000 - int(at) / (1000 if len(at) > 11 else 1)
        return hmac.compare_digest(ours, offered) and -_AHEAD_S <= age_s <= _OLDEST_S

    def has_wrong_token(self, event: Any) -> bool:
        try:
            return not self._is_token(event.get("header", event)["token"])
        except ODD:  # signed but malformed: it is stored as such
            return False

    def decrypt(self, body: bytes) -> Any:
        """Raises one of `messages.ODD` if it cannot."""
        sealed = b64decode(json.loads(body)["encrypt"])
        cipher = Cipher(algorithms.AES(sha256(self._key).digest()), modes.CBC(sealed[:16]))
        opener, trimmer = cipher.decryptor(), PKCS7(128).unpadder()
        padded = opener.update(sealed[16:]) + opener.finalize()
        return json.loads((trimmer.update(padded) + trimmer.finalize()).decode(errors="replace"))

    def _is_token(self, offered: object) -> bool:
        return hmac.compare_digest(self._token, str(offered).encode(errors="replace"))
