"""Notes the memory behind some guards, so that native code can tell that it is unchanged.

A snapshot keeps alive every object that it names, so an equal address is the same object. It can
only err by reporting a change, and then the guards are tested in Python.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from . import door

_WORD = ctypes.sizeof(ctypes.c_void_p)
_SIZE, _ITEMS = 2 * _WORD, 3 * _WORD  # in a list or a dict, and in a list
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)
_dict_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def snapshot(places: list[tuple[Any, ...]]) -> Callable[[], bool]:
    """A test that `places` hold what they do now. Each names a method here, and its arguments."""
    notes = _Notes()
    for kind, *details in places:
        getattr(notes, kind)(*details)
    if not notes.complete:
        return bool
    return door.bind_comparison(notes.words, notes.entries, (places, notes.kept))


def _word_at(address: int) -> int:
    return ctypes.c_ssize_t.from_address(address).value


class _Notes:
    def __init__(self) -> None:
        self.words: list[tuple[int, int]] = []  # an address, and what it holds
        self.entries: list[tuple[int, int, int, int]] = []  # a dict, a position, a key and a value
        self.kept: list[Any] = []
        self.complete = True
        self._positions: dict[int, dict[Any, Any]] = {}

    def _expect(self, address: int, thing: Any) -> None:
        self.kept.append(thing)
        self.words.append((address, id(thing)))

    def size(self, table: Any) -> None:
        self.words.append((id(table) + _SIZE, len(table)))

    def item(self, table: dict[Any, Any], key: Any) -> None:
        if id(table) not in self._positions:
            self._positions[id(table)] = _positions(table)
        position, key = self._positions[id(table)].get(key, (0, key))
        self.kept += [key, table.get(key)]
        self.entries.append((id(table), position, id(key), id(self.kept[-1])))

    def field(self, owner: Any, name: str) -> None:
        """The field's offset is not public, so note each word of the object that has its value."""
        value = getattr(owner, name, None)
        start = id(owner)
        words = range(start + _WORD, start + type(owner).__basicsize__, _WORD)
        found = [address for address in words if _word_at(address) == id(value)]
        self.complete &= bool(found) and hasattr(owner, name)
        for address in found:
            self._expect(address, value)

    def dict_of(self, owner: Any) -> None:
        table, address = vars(owner), _dict_address(owner)
        self.complete &= bool(address)
        self._expect(address, table)

    def contents(self, container: Any) -> None:
        self.size(container)
        if type(container) is dict:
            for key in list(container):
                self.item(container, key)
        elif container:  # words are compared in order, so the items are read only if still there
            items = _word_at(id(container) + _ITEMS)
            self.words.append((id(container) + _ITEMS, items))
            for position, item in enumerate(container[: self.words[-2][1]]):
                self._expect(items + position * _WORD, item)


def _positions(table: dict[Any, Any]) -> dict[Any, Any]:
    """For each key, the position from which PyDict_Next finds it, and the key object itself."""
    cursor, positions = ctypes.c_ssize_t(0), {}
    for key in list(table):
        positions[key] = cursor.value, key
        _next_entry(table, ctypes.addressof(cursor), None, None)
    return positions
