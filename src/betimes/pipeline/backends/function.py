"""A stage's function and setup, packed once for all the processes that will run them.

A script's function is pickled with the globals that it uses, and a random generator among them
would give every process the same numbers. So the first copy of a generator goes on from where it
was, while each later copy, and the original, is seeded anew from that point. A seeded script
therefore repeats itself, and no two processes or runs draw the same numbers.
"""

import pickle
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from types import CoroutineType
from typing import Any

from betimes.pipeline.backends import serialization

_GENERATORS = [("random", "Random"), ("numpy.random", "Generator"), ("numpy.random", "RandomState")]
_GLOBAL_GENERATORS = [("random", "_inst"), ("numpy.random.mtrand", "_rand")]
"""The generators behind the functions of `random` and of `numpy.random`."""


class PackedFunction:
    def __init__(
        self, function: Callable[..., Any], setup: object, *, is_filter: bool, is_shared: bool
    ) -> None:
        """`is_shared` says that other work runs in the processes too, as in an executor's."""
        self._copies = count()
        generators: list[Any] = []
        pickler = partial(_FunctionPickler, generators=generators, is_shared=is_shared)
        # The list is filled as the function is pickled, so it comes last.
        parts = (partial(_verdict, function) if is_filter else function, setup, generators)
        self._data = serialization.pack(parts, "the function", pickler)
        for generator in generators:
            _reseed(generator, 0)

    def next_copy(self) -> bytes:
        """A pickle of the pair of function and setup."""
        return pickle.dumps(serialization.Call(_rebuild, self._data, next(self._copies)))


class _FunctionPickler(serialization.Pickler):
    def __init__(self, file: Any, generators: list[Any], is_shared: bool) -> None:
        super().__init__(file)
        self._generators = generators
        self._is_shared = is_shared
        self._kinds = tuple(filter(None, (_imported(*name) for name in _GENERATORS)))

    def reducer_override(self, value: Any) -> Any:
        if not issubclass(type(value), self._kinds):
            return super().reducer_override(value)
        if type(value) is _imported("random", "SystemRandom"):
            return type(value), ()
        for module, name in _GLOBAL_GENERATORS:
            if value is _imported(module, name):
                # It stays the global one there, so that `random.seed` in the function reaches it.
                reference = (getattr, (sys.modules[module], name))
                if self._is_shared:
                    return reference
                self._generators.append(value)
                return (*reference, value.__getstate__())
        self._generators.append(value)
        return NotImplemented


def _imported(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def _rebuild(data: bytes, copy: int) -> tuple[Any, Any]:
    function, setup, generators = pickle.loads(data)
    for generator in generators if copy else ():
        _reseed(generator, copy)
    return function, setup


def _reseed(generator: Any, stream: int) -> None:
    if hasattr(generator, "getrandbits"):
        generator.seed(stream << 128 | generator.getrandbits(128))
    else:
        bits = generator._bit_generator
        bits.state = type(bits)(stream << 128 | int.from_bytes(generator.bytes(16))).state


def _verdict(function: Callable[..., Any], *arguments: Any) -> object:
    """A filter's result comes back as a bool, because a match object, say, cannot be pickled."""
    result = function(*arguments)
    return _awaited_verdict(result) if type(result) is CoroutineType else bool(result)


async def _awaited_verdict(work: Awaitable[object]) -> object:
    return _verdict(lambda result: result, await work)
