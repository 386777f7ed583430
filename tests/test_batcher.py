import asyncio

import pytest

from betimes.batcher import AsyncBatcher


def submit_all(batcher, items):
    async def main():
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(main())


@pytest.mark.parametrize(("max_batch", "sizes"), [(None, [7]), (3, [3, 3, 1])])
def test_items_that_wait_share_a_batch_up_to_the_limit(max_batch, sizes):
    batches = []

    def double(items):
        batches.append(len(items))
        return [2 * item for item in items]

    assert submit_all(AsyncBatcher(double, max_batch), range(7)) == [0, 2, 4, 6, 8, 10, 12]
    assert batches == sizes


def test_work_that_raises_leaves_nobody_waiting_and_the_batcher_usable():
    batcher = AsyncBatcher(lambda items: [1 / item for item in items], 2)
    assert [type(each) for each in submit_all(batcher, [0, 1, 2])] == [ZeroDivisionError] * 3
    assert submit_all(batcher, [2]) == [0.5]
