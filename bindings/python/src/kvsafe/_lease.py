"""One request's pages."""

import ctypes as c
from array import array

from kvsafe import _abi
from kvsafe._handle import Handle
from kvsafe._integers import Integers, words
from kvsafe._native import Stream, create, read_array, stream_address
from kvsafe._operation import Tracker
from kvsafe._pins import Pin, ReceivePin, Seal, WritePin
from kvsafe._queue import Queue
from kvsafe._region import Region, region_struct

_SIZE_MAX = 2**64 - 1


class Lease(Handle):
    """From `Pool.claim`. Once closed, its pages are quarantined until their pins are gone.

    Attributes:
        prompt_tokens: The length of the prompt that it was claimed with.
    """

    _kind = "lease"

    def __init__(self, handle: _abi.Id, memory: object, queue: Queue, prompt_tokens: int) -> None:
        super().__init__(handle, memory)
        self._queue = queue
        self.prompt_tokens = prompt_tokens

    def pages(self, *, group: int = 0) -> "array[int]":
        """A copy of a group's page table."""
        return read_array("I", "lease_get_pages", self._id, group, guess=256)

    def check(self, pages: Integers, position_count: int, *, group: int = 0) -> None:
        """Checks the table that a kernel is about to use.

        Raises:
            OwnershipError: Unless each page is this lease's, at that place, and the first
                `position_count` positions are readable.
        """
        self._call("lease_check", group, *words(pages, "pages"), position_count)

    def pin_count(self) -> int:
        """What can still touch its pages, even after a transfer's end. At 0, closing frees them."""
        count = c.c_uint64()
        self._call("lease_get_pin_count", count)
        return count.value

    def grow(self, position_count: int) -> None:
        """Claims pages until it holds so many positions. Not where the host picks the pages."""
        self._call("lease_grow", position_count)

    def truncate(self, position_count: int) -> None:
        """Makes the positions from `position_count` on unwritten again. Their pages stay.

        Do it before `add_tokens` names any of them.
        """
        self._call("lease_truncate", position_count)

    # ---- Where the host picks the pages ----

    def add_pages(
        self, pages: Integers, *, group: int = 0, incoming: bool = False, stream: Stream = None
    ) -> None:
        """Appends free pages to a table, and zeroes those that last served another scope.

        With `incoming`, a transfer is about to fill them, and they are zeroed only if it does not.
        """
        flags = incoming * _abi.PAGES_INCOMING
        self._call("lease_add_pages", group, *words(pages, "pages"), flags, stream_address(stream))

    def share_pages(self, pages: Integers, *, group: int = 0) -> None:
        """For a prefix-cache hit: makes these full pages the first of a table, to be read only."""
        self._call("lease_share_pages", group, *words(pages, "pages"))

    def trim_pages(
        self, *, first_page: int = 0, end_page: int | None = None, group: int = 0
    ) -> None:
        """Gives up the entries before `first_page`, behind a window, and those from `end_page`."""
        end = _SIZE_MAX if end_page is None else end_page
        self._call("lease_trim_pages", group, first_page, end)

    def add_tokens(self, tokens: Integers) -> None:
        """Appends final tokens of the reply, so that its pages can be shared later."""
        self._call("lease_add_tokens", *words(tokens, "tokens"))

    # ---- Pins and seals ----

    def pin_read(self, *, stream: Stream = None) -> Pin:
        """Keeps the pages from reuse while something reads them."""
        memory = self._keep
        return Pin(create("pin_read", self._id, stream_address(stream)), memory)

    def pin_write(self, region: Region | None = None, *, stream: Stream = None) -> WritePin:
        """Reserves unwritten slots for a kernel."""
        memory, where = self._keep, (region_struct(region), stream_address(stream))
        return WritePin(create("pin_write", self._id, *where), memory)

    def pin_receive(self, region: Region | None = None, *, stream: Stream = None) -> ReceivePin:
        """Reserves unwritten slots for KV from the host's own transport, or from several ranks."""
        memory, where = self._keep, (region_struct(region), stream_address(stream))
        return ReceivePin(create("pin_receive", self._id, *where), memory, self._queue)

    def seal(self, region: Region | None = None, *, stream: Stream = None) -> Seal:
        """Checksums written slots of the prompt. In host memory, it finishes before it returns."""
        memory, where = self._keep, (region_struct(region), stream_address(stream))
        tracker = Tracker()
        handle = create("seal_create", self._id, *where, *self._queue.route(tracker))
        return Seal(handle, memory, self._queue, tracker)
