"""Notes the memory behind some guards, so that native code can tell that it is unchanged.

A glance keeps alive every value that it names, or goes when that dies, so an equal address is the
same object. It can only err by reporting a change, and then the guards are tested in Python.
"""

import ctypes
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..native.runtime import door
from .guards import Table, is_instance

_WORD = ctypes.sizeof(ctypes.c_void_p)
_SIZE, _ITEMS = 2 * _WORD, 3 * _WORD  # in a list or a dict, and in a list
_VERSION = 48 * _WORD  # in a class
_KEYS = 4 * _WORD  # in a dict; and in what is there, the bytes that give its size, and so on
_SHAPE, _COUNT, _INDICES = _WORD // 2, 3 * _WORD, 4 * _WORD
_LAYOUT_IS_KNOWN = sys.version_info < (3, 15)
_ANY = 0  # in place of a value's address
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)
_dict_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def glance(places: list[tuple[Any, ...]]) -> Callable[[], bool]:
    """A test that `places` hold what they do now. Each names a method here, and its arguments."""
    notes = _Notes()
    for kind, *details in places:
        getattr(notes, kind)(*details)
    if not notes.complete:
        return bool
    entries = [
        (*where, *what)
        for where, what in notes.entries.items()
        if not notes.as_words(*where, *what)
    ]
    return door.bind_comparison(notes.words, entries, (places, notes.kept))


def _word_at(address: int) -> int:
    return ctypes.c_ssize_t.from_address(address).value


class _Notes:
    """Words are compared in order, and then entries, so memory is read only if still there."""

    def __init__(self) -> None:
        self.words: list[tuple[int, int]] = []  # an address, and what it holds
        self.entries: dict[tuple[int, int], tuple[int, int]] = {}  # dict, position: key, value
        self.kept: list[Any] = []
        self.complete = True
        self._tables: set[int] = set()
        self._versions: set[tuple[int, int]] = set()
        self._positions: dict[int, tuple[dict[Any, tuple[int, Any]], int]] = {}

    def _address(self, value: object) -> int:
        if not is_instance(value):
            self.kept.append(value)
        return id(value)

    def _layout(self, table: dict[Any, Any]) -> tuple[dict[Any, tuple[int, Any]], int]:
        """For each key, where PyDict_Next finds it and the key object itself; and the end."""
        if id(table) not in self._positions:
            cursor, positions = ctypes.c_ssize_t(0), {}
            for key in list(table):
                positions[key] = cursor.value, key
                _next_entry(table, ctypes.addressof(cursor), None, None)
            self._positions[id(table)] = positions, cursor.value
            self.kept.append(positions)
        return self._positions[id(table)]

    def as_words(self, table: int, position: int, key: int, value: int) -> bool:
        """Note an entry by its address, which is far quicker to compare, if it can be found there.

        An instance's dict shares its keys with others, and keeps its values apart.
        """
        keys = _word_at(table + _KEYS)
        if _word_at(table + _KEYS + _WORD) or not _LAYOUT_IS_KNOWN:
            return False
        _, log_index_bytes, only_text = ctypes.string_at(keys + _WORD, 3)
        size = (3 - bool(only_text)) * _WORD  # any other key has its hash before it
        start = keys + _INDICES + (1 << log_index_bytes) + size - 2 * _WORD
        addresses = (start + n * size for n in range(position, _word_at(keys + _COUNT)))
        address = next((x for x in addresses if _word_at(x + _WORD)), None)  # past deleted ones
        if key and (address is None or _word_at(address) != key):
            return False
        if table not in self._tables:  # that the entries are where they were, and as many
            self._tables.add(table)
            self.words += [(x, _word_at(x)) for x in (table + _KEYS, keys + _SHAPE, keys + _COUNT)]
        if address is not None:
            self.words += [(address, key), (address + _WORD, value)][: 1 + (value != _ANY)]
        return True

    def item(self, table: Table, key: Any) -> None:
        positions, _ = self._layout(found := table())
        if key not in positions:
            return self.keys(table, None)
        position, key = positions[key]
        self.entries[id(found), position] = id(key), self._address(found.get(key))

    def keys(self, table: Table, defaults: Mapping[str, object] | None) -> None:
        """A new key comes last, even where another has gone and left the size as it was."""
        positions, end = self._layout(found := table())
        refillable = defaults is not None
        for key in positions.keys() & (defaults or {}).keys():
            self.item(table, key)
        self.words.append((id(found) + _SIZE, len(positions)))
        for position, key in list(positions.values())[0 if refillable else -1 :]:
            self.entries.setdefault((id(found), position), (id(key), _ANY))
        if not refillable:
            self.entries[id(found), end] = 0, _ANY

    def in_class(self, kind: type, place: tuple[Any, ...]) -> None:
        """A look-up gives a class a new version number, and any change to it takes that away."""
        getattr(kind, "a name that is not there", None)
        version = (id(kind) + _VERSION, _word_at(id(kind) + _VERSION))
        if not version[1] & 0xFFFFFFFF:
            getattr(self, place[0])(*place[1:])
        elif version not in self._versions:
            self._versions.add(version)
            self.words.append(version)

    def field(self, owner: Callable[[], Any], name: str) -> None:
        """The field's offset is not public, so note each word of the object that has its value."""
        value, start = getattr(owner(), name, None), id(owner())
        words = range(start + _WORD, start + type(owner()).__basicsize__, _WORD)
        found = [address for address in words if _word_at(address) == id(value)]
        self.complete &= bool(found) and hasattr(owner(), name)
        self.words += [(address, self._address(value)) for address in found]

    def dict_of(self, owner: Callable[[], Any]) -> None:
        table, address = vars(owner()), _dict_address(owner())
        self.complete &= bool(address)
        self.words.append((address, id(table)))

    def contents(self, container: Any) -> None:
        length = len(container)
        self.words.append((id(container) + _SIZE, length))
        if type(container) is dict:
            for key in list(container):
                self.item(lambda: container, key)
        elif length:
            items = _word_at(id(container) + _ITEMS)
            self.words.append((id(container) + _ITEMS, items))
            for position, item in enumerate(container[:length]):
                self.words.append((items + position * _WORD, self._address(item)))
