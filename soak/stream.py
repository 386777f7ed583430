"""A long input through a pipeline, in a process of its own, with its memory sampled."""

import os
from collections.abc import Iterator

import psutil

from betimes import Pipeline
from soak.app import history

ITEMS, WARM_UP, SIZE = 50_000, 5_000, 2_000


def main() -> None:
    process = psutil.Process()
    samples = []

    def items() -> Iterator[bytes]:
        for number in range(ITEMS):
            if not number % WARM_UP:
                samples.append(process.memory_info().rss)
            yield os.urandom(8) * (SIZE // 8)

    Pipeline().map(bytes.upper, workers=2).map(len).run(items())
    load = (ITEMS - 2 * WARM_UP) * SIZE
    history.note("memory", of="a pipeline", before=samples[1], after=max(samples), load=load)


if __name__ == "__main__":
    main()
