"""Threads. Work is cut into the same pieces whatever their number, so that no figure depends on it."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

Piece = TypeVar("Piece")
Returned = TypeVar("Returned")


def in_threads(work: Callable[[Piece], Returned], pieces: Iterable[Piece], threads: int) -> list[Returned]:
    """The results, in the order of the pieces."""
    if threads == 1:
        return list(map(work, pieces))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, pieces))


def slices(size: int, length: int) -> list[slice]:
    """Cut range(size) into pieces of this length."""
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


if TYPE_CHECKING:
    unlocked_property = cached_property
else:

    class unlocked_property(cached_property):
        """Before Python 3.12 a `cached_property` has one lock for all instances, so threads take turns."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
