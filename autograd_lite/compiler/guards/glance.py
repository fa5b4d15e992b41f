"""Notes the memory behind some guards, so that native code can tell that it is unchanged.

A glance keeps alive every value that it names, or is dropped when that dies, so an equal address is
the same object. It can only err by reporting a change, and then the guards are tested in Python.
"""

import ctypes
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .kinds import is_held_weakly

Table = Callable[[], dict[Any, Any]]
"""Gives a dict when asked, so that a guard need not keep the dict's owner alive."""
Place = Callable[["Glance"], None]
"""Has a glance note the memory that decides one guard."""

# Offsets in CPython's objects.
_WORD = ctypes.sizeof(ctypes.c_void_p)
_LENGTH = 2 * _WORD  # of a list or a dict
_LIST_ITEMS = 3 * _WORD
_CLASS_VERSION = 48 * _WORD
_DICT_KEYS, _DICT_VALUES = 4 * _WORD, 5 * _WORD
# And in the block that _DICT_KEYS points to. Three bytes describe it, and its entries come last.
_KEYS_BYTES, _KEYS_COUNT, _KEYS_INDICES = _WORD, 3 * _WORD, 4 * _WORD
_LAYOUT_IS_KNOWN = sys.version_info < (3, 15)

_NO_KEY = _ANY_VALUE = 0  # in place of an address
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)
_dict_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def never() -> bool:
    """The test to use while there is no glance."""
    return False


def unchanged_memory(places: list[Place]) -> Callable[[], bool]:
    """A test that `places` hold what they do now."""
    from ..native.runtime import door  # late, because LLVM is slow to import

    glance = Glance()
    for place in places:
        place(glance)
    if not glance.is_complete:
        return never
    entries = [
        (*where, *what)
        for where, what in glance.entries.items()
        if not glance.entry_as_words(*where, *what)
    ]
    return door.bind_comparison(list(glance.words), entries, (places, glance.kept))


def _word_at(address: int) -> int:
    return ctypes.c_ssize_t.from_address(address).value


class Glance:
    """What native code is to compare: `words` of memory in their order, and then dicts' `entries`.

    A pointer is noted before what it points to, so memory is read only if it is still there.
    """

    def __init__(self) -> None:
        self.words: dict[tuple[int, int], None] = {}  # an ordered set of (address, content)
        self.entries: dict[tuple[int, int], tuple[int, int]] = {}  # dict, position: key, value
        self.kept: list[object] = []
        self.is_complete = True
        self._layouts: dict[int, tuple[dict[object, tuple[int, object]], int]] = {}

    def item(self, table: Table, key: object) -> None:
        positions, _ = self._layout(found := table())
        if key not in positions:
            return self.no_new_key(table, None)
        position, key = positions[key]
        self.entries[id(found), position] = id(key), self._address(found.get(key))

    def no_new_key(self, table: Table, defaults: Mapping[str, object] | None) -> None:
        """A new key comes last, even where another has gone and left the length as it was.

        So the last key and the end will do, but for an instance's dict, which has `defaults`.
        That may be cleared and filled again, so all of its keys are noted.
        """
        positions, end = self._layout(found := table())
        for key in positions.keys() & (defaults or {}).keys():
            self.item(table, key)
        self._expect(id(found) + _LENGTH, len(positions))
        for position, key in list(positions.values())[-1 if defaults is None else 0 :]:
            self.entries.setdefault((id(found), position), (id(key), _ANY_VALUE))
        if defaults is None:
            self.entries[id(found), end] = _NO_KEY, _ANY_VALUE

    def whole_class(self, kind: type, otherwise: Place) -> None:
        """A look-up gives a class a version number, and any change to it takes that away."""
        getattr(kind, "a name that is not there", None)
        version = _word_at(id(kind) + _CLASS_VERSION)
        if version & 0xFFFFFFFF:
            self._expect(id(kind) + _CLASS_VERSION, version)
        else:  # Python has run out of numbers for it
            otherwise(self)

    def field(self, owner: object, name: str) -> None:
        """The field's offset is not public, so note each word of the object that has its value."""
        value = getattr(owner, name, None)
        words = range(id(owner) + _WORD, id(owner) + type(owner).__basicsize__, _WORD)
        found = [address for address in words if _word_at(address) == id(value)]
        self.is_complete &= bool(found) and hasattr(owner, name)
        for address in found:
            self._expect(address, self._address(value))

    def own_dict(self, owner: object) -> None:
        table, address = vars(owner), _dict_address(owner)
        self.is_complete &= bool(address)
        self._expect(address, id(table))

    def contents(self, container: list[Any] | dict[Any, Any]) -> None:
        length = len(container)
        self._expect(id(container) + _LENGTH, length)
        if isinstance(container, dict):
            for key in list(container):
                self.item(lambda: container, key)
        elif length:
            items = _word_at(id(container) + _LIST_ITEMS)
            self._expect(id(container) + _LIST_ITEMS, items)
            for position, item in enumerate(container[:length]):
                self._expect(items + position * _WORD, self._address(item))

    def entry_as_words(self, table: int, position: int, key: int, value: int) -> bool:
        """Note an entry by its address, which is far quicker to compare. False if it has none.

        That is so in an instance's dict, which shares its keys and keeps its values apart.
        """
        if not _LAYOUT_IS_KNOWN or _word_at(table + _DICT_VALUES):
            return False
        keys = _word_at(table + _DICT_KEYS)
        _, log_index_bytes, only_text = ctypes.string_at(keys + _KEYS_BYTES, 3)
        size = (2 if only_text else 3) * _WORD  # any other key has its hash before it
        first_key = keys + _KEYS_INDICES + (1 << log_index_bytes) + size - 2 * _WORD
        addresses = (first_key + n * size for n in range(position, _word_at(keys + _KEYS_COUNT)))
        address = next((x for x in addresses if _word_at(x + _WORD)), None)  # past deleted ones
        if key != _NO_KEY and (address is None or _word_at(address) != key):
            return False
        # That the entries are where they were, of that size, and as many.
        for word in (table + _DICT_KEYS, keys + _KEYS_BYTES - _WORD // 2, keys + _KEYS_COUNT):
            self._expect(word, _word_at(word))
        if address is not None:
            self._expect(address, key)
            if value != _ANY_VALUE:
                self._expect(address + _WORD, value)
        return True

    def _expect(self, address: int, content: int) -> None:
        self.words[address, content] = None

    def _address(self, value: object) -> int:
        if not is_held_weakly(value):
            self.kept.append(value)
        return id(value)

    def _layout(self, table: dict[Any, Any]) -> tuple[dict[object, tuple[int, object]], int]:
        """For each key, where PyDict_Next finds it and the key object itself; and the end."""
        if id(table) not in self._layouts:
            cursor, positions = ctypes.c_ssize_t(0), {}
            for key in list(table):
                positions[key] = cursor.value, key
                _next_entry(table, ctypes.addressof(cursor), None, None)
            self._layouts[id(table)] = positions, cursor.value
            self.kept.append(positions)
        return self._layouts[id(table)]
