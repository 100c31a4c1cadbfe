"""Find the submodules and parameters among a Module's attributes, and name them by dotted path."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

SCALAR_TYPES = frozenset({bool, int, float, str, type(None)})  # most attributes; skipped without a search
FLAT_SEQUENCES = (str, bytes, bytearray, memoryview, range, array)  # cannot contain a Module
MIN_CACHED_LIST_LENGTH = 100

# Set by `zero_grad`, which runs at every step and must not rescan a growing log. Other searches ignore the cache.
use_scan_cache = ContextVar("skips_scanned", default=False)
# Maps (id of a list, member type) to the list's length and the id of its last item when it held no such member.
# Cleared when a Module or Parameter is created, or a list is assigned to a Module.
_scan_cache: dict[tuple[int, type], tuple[int, int]] = {}


@lru_cache(maxsize=1024)
def _is_container_type(cls: Any) -> bool:
    is_collection = issubclass(cls, Mapping | Sequence | set | frozenset) and not issubclass(cls, FLAT_SEQUENCES)
    return is_collection and not hasattr(cls, "named_modules")  # a Module enumerates its own members


def is_container(value: Any) -> bool:
    """Return whether `value` is a mapping, sequence or set that may contain Modules or Parameters."""
    return _is_container_type(type(value))  # type: ignore[arg-type]


def clear_scan_cache() -> None:
    _scan_cache.clear()


def _list_unscanned_items(container: Any, member_type: type) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, Mapping):
        return container.items()
    scanned_count, last_id = _scan_cache.get((id(container), member_type), (0, None))
    if use_scan_cache.get() and 0 < scanned_count <= len(container) and id(container[scanned_count - 1]) == last_id:
        return enumerate(container[scanned_count:], scanned_count)
    return enumerate(container)


def find_members(
    items: Iterable[tuple[Any, Any]], member_type: type, ancestor_ids: tuple[int, ...] = ()
) -> list[tuple[str, Any]]:
    """Return (path, value) for each `member_type` instance in `items`, including those in nested containers."""
    members = []
    for name, value in items:
        if type(value) in SCALAR_TYPES:
            continue
        if isinstance(value, member_type):
            members.append((str(name), value))
        elif is_container(value) and id(value) not in ancestor_ids:
            nested = find_members(_list_unscanned_items(value, member_type), member_type, (*ancestor_ids, id(value)))
            if type(value) is list and len(value) >= MIN_CACHED_LIST_LENGTH:
                _scan_cache[id(value), member_type] = 0 if nested else len(value), id(value[-1])
            if nested and isinstance(value, set | frozenset):
                raise TypeError(
                    f"attribute or item {name!r} is a set of layers or parameters, "
                    "which has no order to name them by: use a list"
                )
            members += [(f"{name}.{path}", member) for path, member in nested]
    return members


def deduplicate_members(named_members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield each member once, under its first name."""
    seen_ids = set()
    for name, member in named_members:
        if id(member) not in seen_ids:
            seen_ids.add(id(member))
            yield name, member


def join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
