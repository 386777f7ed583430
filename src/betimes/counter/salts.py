"""A visitor is a hash under a salt for one site and day. Once that is erased, it is anonymous."""

import secrets
import time
from hashlib import blake2b

from betimes.counter.database import Db

LIFETIME_SECONDS = 2 * 86_400
"""A salt is erased this long after its last use."""

REFRESH_SECONDS = 600
"""A salt that is cached in memory is read again this often, which records that it is in use."""

_USE = """
INSERT INTO {counter}salts VALUES (?, ?, ?, ?)
ON CONFLICT (site, day) DO UPDATE SET used_at = excluded.used_at
"""


def use(db: Db, site: int, day: str) -> bytes:
    db.change(_USE, site, day, secrets.token_hex(16), int(time.time()))
    [(salt,)] = db.rows("SELECT salt FROM {counter}salts WHERE site = ? AND day = ?", site, day)
    return bytes.fromhex(salt)


def identity(site: str, address: str, agent: str) -> bytes:
    """Never stored: it has no salt, so its address could be found by hashing every address."""
    return blake2b(f"{site}\n{address}\n{agent}".encode(), digest_size=16).digest()


def visitor(salt: bytes, identity: bytes) -> int:
    return int.from_bytes(blake2b(salt + identity, digest_size=8).digest(), signed=True)
