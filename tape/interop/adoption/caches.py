"""`functools.lru_cache` in adopted code. No entry outlives the transform whose Tensors it holds."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from typing import Any

from tape.core.tensor import Tensor
from tape.ops.dispatch import holds_tensor
from tape.state.snapshot import Snapshot

_MISSES: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""For each cache, its count of misses when we last looked at its entries."""


def add(cache: Any) -> None:
    if cache not in _MISSES:
        _MISSES[cache] = cache.cache_info().misses


def call(cache: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a cache, or the `function` behind it if a Tensor would be a part of the key."""
    add(cache)
    key = (*args, *kwargs.values())
    return (function if holds_tensor(key) or _hashes_tensor(key) else cache)(*args, **kwargs)


def _hashes_tensor(key: tuple[Any, ...]) -> bool:
    """As the hash of a frozen dataclass with a tracked field does."""
    try:
        hash(key)
    except TypeError as error:
        return "Tensor" in str(error)
    return False


def forget_tensors() -> None:
    """Empty each cache that has gained an entry with a Tensor in it."""
    for cache, misses in list(_MISSES.items()):
        if cache.cache_info().misses != misses:
            if _holds_tensor(cache):
                cache.cache_clear()
            _MISSES[cache] = cache.cache_info().misses


def _holds_tensor(cache: Any) -> bool:
    own = (cache.__wrapped__, vars(cache), type(cache))
    entries = [x for x in gc.get_referents(cache) if not any(x is part for part in own)]
    snapshot = Snapshot(entries, lazy=True, array=None, variables=False)
    snapshot.add_all_attributes()
    return not snapshot.is_complete or any(type(x) is Tensor for x in snapshot.objects.values())
