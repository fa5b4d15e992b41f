"""Drops the versions whose objects the user's code has let go of, as after `del weights`.

A version goes at once with an instance, which it holds weakly. But lists and dicts cannot be held
so, and tensors must be quick to get at. So, like Python's own collector, this counts references to
find the objects that only versions hold. It runs before each full collection, and it changes
nothing but the caches of jitted functions.
"""

import gc
import sys
import types
import weakref
from collections import Counter
from collections.abc import Callable, Iterable

from ...core import ownership
from .version import Version

_MOST_OBJECTS = 10**6  # rather than go through more, it drops each version that may be abandoned
_LASTING = (str, int, type, types.ModuleType, types.FrameType)  # the search ends at these
_versions = weakref.WeakValueDictionary[int, Version]()


def track(version: Version) -> None:
    _versions[id(version)] = version


def drop_abandoned() -> None:
    if not ownership.COUNTS_ARE_RELIABLE:
        return
    versions = [version for held in _versions.valuerefs() if (version := held())]
    doubtful = {version: ids for version in versions if (ids := version.maybe_abandoned())}
    abandoned = _held_only_by([*doubtful, *[version.call for version in doubtful]])
    for version, ids in doubtful.items():
        if not abandoned.isdisjoint(ids):
            version.forget()


def _held_only_by(owners: list[object]) -> set[int]:
    """The ids of the objects to which every way leads through one of the `owners`."""
    inside, references = _closure(owners, _is_lasting)
    inside[0] = object()  # nothing else holds this one, so it shows what counting itself adds
    from_outside = {key: ownership.references(inside[key]) - references[key] for key in inside}
    barred = set(map(id, owners))
    held = [inside[key] for key in inside.keys() - barred if from_outside[key] > from_outside[0]]
    in_use, _ = _closure(held, lambda x: id(x) in barred or id(x) not in inside)
    return inside.keys() - in_use.keys() if len(inside) < _MOST_OBJECTS else set(inside)


def _closure(
    starts: Iterable[object], is_end: Callable[[object], bool]
) -> tuple[dict[int, object], Counter[int]]:
    """What `starts` lead to, by id, and how many references those have to each object."""
    found, references = {id(x): x for x in starts}, Counter[int]()
    newest = found.copy()
    while newest and len(found) < _MOST_OBJECTS:
        inner = gc.get_referents(*newest.values())
        references.update(map(id, inner))
        newest = {id(x): x for x in inner if id(x) not in found and not is_end(x)}
        found |= newest
    return found, references


def _is_lasting(thing: object) -> bool:
    if type(thing) is dict and type(name := thing.get("__name__")) is str:
        return thing is getattr(sys.modules.get(name), "__dict__", None)
    return issubclass(type(thing), _LASTING)


def _before_collection(phase: str, details: dict[str, int]) -> None:
    if phase == "start" and details["generation"] == 2:
        drop_abandoned()


gc.callbacks.append(_before_collection)
