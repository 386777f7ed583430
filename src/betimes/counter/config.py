"""The options of `counter serve`. Its processes get them in the environment, which `ps` hides."""

import os

import msgspec

_VARIABLE = "BETIMES_COUNTER_SETTINGS"


class CounterConfig(msgspec.Struct, frozen=True):
    token: str = ""
    trusted_proxies: list[str] = []
    mmdb: str | None = None
    retain_days: int | None = None

    def export(self) -> None:
        os.environ[_VARIABLE] = msgspec.json.encode(self).decode()


def from_environment() -> CounterConfig:
    return msgspec.json.decode(os.environ.get(_VARIABLE, "{}"), type=CounterConfig)
