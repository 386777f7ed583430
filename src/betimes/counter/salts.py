"""Visitors are hashes, under a random salt for each site's day. Without it they are nobody."""

import secrets
import time
from hashlib import blake2b

from betimes.counter.database import Db

LIFE = 2 * 86_400
"""Seconds from a salt's last use until it is erased."""

FRESH = 600
"""Whoever keeps a salt in memory takes it again this often, which notes its use."""

_USE = """
INSERT INTO {counter}salts VALUES (?, ?, ?, ?)
ON CONFLICT (site, day) DO UPDATE SET used_at = excluded.used_at
"""


def use(db: Db, site: int, day: str) -> bytes:
    db.change(_USE, site, day, secrets.token_hex(16), int(time.time()))
    [(salt,)] = db.rows("SELECT salt FROM {counter}salts WHERE site = ? AND day = ?", site, day)
    return bytes.fromhex(salt)


def identity(site: str, address: str, agent: str) -> bytes:
    """A short stand-in, for memory only: with no salt, an address could be found by trying all."""
    return blake2b(f"{site}\n{address}\n{agent}".encode(), digest_size=16).digest()


def visitor(salt: bytes, identity: bytes) -> int:
    return int.from_bytes(blake2b(salt + identity, digest_size=8).digest(), signed=True)
