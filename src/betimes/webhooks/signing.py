"""The store's signing secret, its rotation, and Standard Webhooks signatures."""

import base64
import hmac
import secrets
from functools import lru_cache

import msgspec

from betimes.model.clock import SECOND
from betimes.store import Store
from betimes.store.apply import update_setting

_SETTING = "secrets"
_PREFIX = "whsec_"


class Secret(msgspec.Struct, frozen=True):
    value: str
    expires_at: int | None = None


_SECRETS = msgspec.json.Decoder(list[Secret])


def stored_secrets(store: Store) -> list[Secret]:
    """The current secret, which is made on first use, and then any that it is replacing."""
    text = store.settings().get(_SETTING)
    if text is None:
        text = update_setting(store, _SETTING, lambda old: old or _with_new_secret([]))
    return _SECRETS.decode(text)


def rotate(store: Store, overlap: int) -> Secret:
    """Make a new secret. Older ones go on signing beside it, for at most `overlap`."""
    now = store.now()

    def update(old: str | None) -> str:
        retiring = [
            Secret(secret.value, min(secret.expires_at or now + overlap, now + overlap))
            for secret in _SECRETS.decode(old or "[]")
        ]
        return _with_new_secret([secret for secret in retiring if _is_live(secret, now)])

    return _SECRETS.decode(update_setting(store, _SETTING, update))[0]


def signed_headers(keys: list[Secret], message_id: str, now: int, body: bytes) -> dict[str, str]:
    timestamp = str(now // SECOND)
    content = f"{message_id}.{timestamp}.".encode() + body
    signatures = [_sign(secret.value, content) for secret in keys if _is_live(secret, now)]
    return {
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(signatures),
    }


def _sign(secret: str, content: bytes) -> str:
    (digest := _keyed(secret).copy()).update(content)
    return f"v1,{base64.b64encode(digest.digest()).decode()}"


@lru_cache(maxsize=16)
def _keyed(secret: str) -> hmac.HMAC:
    return hmac.new(base64.b64decode(secret.removeprefix(_PREFIX)), digestmod="sha256")


def _is_live(secret: Secret, now: int) -> bool:
    return secret.expires_at is None or now < secret.expires_at


def _with_new_secret(older: list[Secret]) -> str:
    new = Secret(_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode())
    return msgspec.json.encode([new, *older]).decode()
