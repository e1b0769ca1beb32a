"""A step's rows and tables, as the library takes them."""

import ctypes as c
from array import array
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from kvsafe import _abi
from kvsafe._errors import invalid
from kvsafe._integers import Integers, Table, matrix, vector
from kvsafe._layout import Group
from kvsafe._lease import Lease


class Row(NamedTuple):
    """One request in a step. A plain tuple serves too.

    Attributes:
        lease: None for a row of padding.
        position_count: Those that must be readable already.
        token_count: The step writes so many positions after those.
        page_count: The entries of each table that a kernel may use. Default: those that it needs.
    """

    lease: Lease | None
    position_count: int
    token_count: int = 0
    page_count: int = 0


class Tables(NamedTuple):
    """What a step's kernels are given for one group, in host memory.

    Attributes:
        pages: A page table for each row. A tensor of 32-bit integers is read in place.
        slots: The slot mapping, if the kernels use one. One of 64-bit integers is read in place.
            It has one entry for each token of each row, so give any padding a row of its own.
    """

    pages: Table
    slots: Integers | None = None


AnyRow = Row | tuple[Lease | None, int, int]


class Rows:
    """An array of kvsafe_row. Its fields all have 64 bits, so it is packed as integers."""

    _STRIDE = c.sizeof(_abi.Row)

    def __init__(self, rows: Sequence[AnyRow]) -> None:
        self._words = array("Q")
        try:
            for row in rows:
                handle = 0 if row[0] is None else row[0]._id.id
                page_count = row[3] if len(row) == 4 else 0
                self._words.extend((self._STRIDE, handle, row[1], row[2], page_count))
        except OverflowError:
            raise invalid(f"{row} has a count that is negative or too large") from None
        self.count = len(rows)
        self.arguments = self._words.buffer_info()[0], self.count, self._STRIDE

        leases, positions, tokens, pages = (self._words[column::5] for column in (1, 2, 3, 4))
        self.token_count = sum(tokens)
        ends = list(map(int.__add__, positions, tokens))
        self._reach = max(ends, default=0), max(pages, default=0)
        self._reach_of_leases = self._reach
        if 0 in leases:
            longest, widest = (max(compress(each, leases), default=0) for each in (ends, pages))
            self._reach_of_leases = longest, widest

    def width(self, group: Group, *, has_slots: bool) -> int:
        """How many entries of a table the library may read. With slots, it skips the padding's."""
        longest, widest = self._reach_of_leases if has_slots else self._reach
        return 1 if group.state else max(widest, -(-longest // group.page_tokens))


def tables_struct(tables: Tables, rows: Rows, group: Group, keep: list[object]) -> _abi.StepTables:
    """The library cannot see where an array ends, so their sizes are checked here."""
    pages = matrix(tables.pages, "page tables")
    width = rows.width(group, has_slots=tables.slots is not None)
    if pages.row_count < rows.count or pages.width < width:
        raise invalid(
            f"the page tables have {pages.row_count} rows of {pages.width} entries, but the step "
            f"needs {rows.count} of {width}"
        )
    raw = _abi.StepTables()
    raw.pages, raw.row_entries = pages.entries.value, pages.row_entries
    keep.append(pages)
    if tables.slots is not None:
        slots = vector(tables.slots, "a slot mapping", item_bytes=8)
        if slots.length != rows.token_count:
            raise invalid(
                f"the slot mapping has {slots.length} entries for {rows.token_count} tokens; "
                "padding counts as the tokens of a row with no lease"
            )
        raw.slots, raw.slot_count = slots.value, slots.length
        keep.append(slots)
    return raw
