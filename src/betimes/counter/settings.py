"""What `counter serve` tells its processes. It travels in the environment, which `ps` hides."""

import os

import msgspec

_VARIABLE = "BETIMES_COUNTER_SETTINGS"


class Settings(msgspec.Struct, frozen=True):
    token: str = ""
    trusted: list[str] = []
    mmdb: str | None = None
    retain: int | None = None

    def publish(self) -> None:
        os.environ[_VARIABLE] = msgspec.json.encode(self).decode()


def published() -> Settings:
    return msgspec.json.decode(os.environ.get(_VARIABLE, "{}"), type=Settings)
