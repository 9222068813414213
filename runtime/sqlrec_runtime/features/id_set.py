"""A set of text ids with their counts, in flat arrays. Vocabularies are built on it.

An id's number is its position in those arrays. A hash table with linear probing finds the numbers
of many ids at once, so a lookup or a change costs the same however many ids there are. A place is
the position of a slot in that table.
"""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ABSENT = -1  # In place of a number: an id that is not in the set, or an empty slot
_WORD = 8  # The bytes that are hashed at a time
_ODD = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing
# _TAILS[n] is a mask that keeps the first n bytes of a word.
_TAILS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
_HASHED_AT_A_TIME = 1 << 20  # Ids


def text_hashes(ids: pa.Array) -> np.ndarray:
    """Hashes each text to 64 bits, eight bytes at a time.

    Stored Bloom filters depend on these hashes, so they must never change.
    """
    offsets, text = _buffers(ids)
    padded = np.concatenate([text, np.zeros(8, np.uint8)])
    # Overlapping views: words[i] is the eight bytes that start at byte i.
    words = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    starts = offsets[:-1]
    lengths = np.diff(offsets)
    hashes = _mixed(
        lengths.astype(np.uint64) * _ODD ^ words[starts] & _TAILS[np.minimum(lengths, 8)]
    )
    longer = np.flatnonzero(lengths > 8)
    done = 8
    while len(longer):
        rest = lengths[longer] - done
        hashes[longer] = _mixed(
            hashes[longer] ^ words[starts[longer] + done] & _TAILS[np.minimum(rest, 8)]
        )
        longer = longer[rest > 8]
        done = done + 8
    return hashes


def _mixed(values: np.ndarray) -> np.ndarray:
    """Scrambles the bits of 64-bit values. Different values stay different."""
    for _ in range(2):
        values = (values ^ values >> np.uint64(32)) * _ODD
    return values ^ values >> np.uint64(29)


def _buffers(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the texts' offsets, which start at 0, and their bytes."""
    ids = ids.cast(pa.large_string())
    if not len(ids):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    offsets = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset : ids.offset + len(ids) + 1]
    text = np.frombuffer(ids.buffers()[2] or b"", np.uint8)
    return offsets - offsets[0], text[offsets[0] : offsets[-1]]


class _Growing:
    """An array that can be extended cheaply. `values` is a view of its filled part."""

    def __init__(self, dtype: type) -> None:
        self._room: np.ndarray = np.zeros(0, dtype)
        self.values = self._room

    def extend(self, values: np.ndarray) -> None:
        start = len(self.values)
        end = len(self.values) + len(values)
        if end > len(self._room):  # Room that is never touched takes no memory.
            self._room = np.empty(end + end // 2, self._room.dtype)
            self._room[:start] = self.values
        self._room[start:end] = values
        self.values = self._room[:end]


class IdSet:
    """Ids, numbered in the order of their arrival.

    A removed id gets the count 0, and keeps its number until `compact`. `len` counts only live ids.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._text = _Growing(np.uint8)
        self._offsets = _Growing(np.int64)
        self._offsets.extend(np.zeros(1))
        self._hashes = _Growing(np.uint64)  # It lags behind the ids until the next lookup.
        self._counts = _Growing(np.int64)
        self._runs = _Growing(np.int32)
        self._slots: np.ndarray = np.zeros(0, np.int32)  # The hash table: ids' numbers, or ABSENT
        self._live = 0

    def __len__(self) -> int:
        return self._live

    @property
    def size(self) -> int:
        """How many numbers are given out, including those of removed ids."""
        return len(self.counts)

    @property
    def counts(self) -> np.ndarray:
        """How often each id has occurred, or 0 for a removed id."""
        return self._counts.values

    @property
    def runs(self) -> np.ndarray:
        """For each id, the number of the last run (a training or an online slice) that met it."""
        return self._runs.values

    @property
    def texts(self) -> pa.Array:
        buffers = (pa.py_buffer(each.values) for each in (self._offsets, self._text))
        return pa.LargeStringArray.from_buffers(self.size, *buffers)

    def append(self, ids: pa.Array, counts: np.ndarray, runs: np.ndarray | int) -> np.ndarray:
        """Adds ids that are not in the set yet, and returns their numbers."""
        offsets, text = _buffers(ids)
        self._offsets.extend(offsets[1:] + len(self._text.values))
        self._text.extend(text)
        self._counts.extend(counts)
        self._runs.extend(np.broadcast_to(runs, len(ids)))
        self._live += int(np.count_nonzero(counts))
        return np.arange(self.size - len(ids), self.size)

    def put(self, ids: pa.Array, counts: np.ndarray, runs: np.ndarray | int) -> np.ndarray:
        """Sets the counts of these ids, new or not, and returns their numbers."""
        numbers = self.find(ids)
        runs = np.broadcast_to(runs, len(ids))
        is_new = numbers == ABSENT
        self.counts[numbers[~is_new]] = counts[~is_new]
        self.runs[numbers[~is_new]] = runs[~is_new]
        numbers[is_new] = self.append(
            ids if is_new.all() else ids.filter(is_new), counts[is_new], runs[is_new]
        )
        return numbers

    def remove(self, numbers: np.ndarray) -> None:
        self._live -= int(np.count_nonzero(self.counts[numbers]))
        self.counts[numbers] = 0

    def compact(self) -> np.ndarray | None:
        """Renumbers the live ids and returns their old numbers, if over a third are removed.

        Otherwise it changes nothing, and returns None.
        """
        if self.size <= 1.5 * len(self):
            return None
        live = np.flatnonzero(self.counts)
        contents = self.texts.take(live), self.counts[live], self.runs[live]
        self._clear()
        self.append(*contents)
        return live

    def find(self, ids: pa.Array) -> np.ndarray:
        """Returns each id's number, or ABSENT."""
        numbers = np.full(len(ids), ABSENT, np.int64)
        if not len(self) or not len(ids):
            return numbers
        with self._lock:
            self._index_new_ids()
        ids = ids.cast(pa.large_string())
        mask = len(self._slots) - 1
        hashes = text_hashes(ids)
        places = (hashes & np.uint64(mask)).astype(np.int64)
        searching = np.arange(len(ids))
        while len(searching):
            self._probe(searching, hashes, places, numbers)
            searching = searching[numbers[searching] != ABSENT]
            searching = searching[~self._is_live_and_same(numbers[searching], ids, searching)]
            # These matched a removed id, or another id with the same hash. Their search goes on.
            numbers[searching] = ABSENT
            places[searching] = (places[searching] + 1) & mask
        return numbers

    def _is_live_and_same(
        self, numbers: np.ndarray, ids: pa.Array, positions: np.ndarray
    ) -> np.ndarray:
        """Whether each of `numbers` is a live id, and equals the one of `ids` at `positions`.

        Their hashes are known to be equal. That proves equal texts only if they have the same
        length and fit into one word.
        """
        offsets = self._offsets.values
        lengths = pc.binary_length(ids).fill_null(-1).to_numpy()[positions]
        same = offsets[numbers + 1] - offsets[numbers] == lengths
        longer = np.flatnonzero(same & (lengths > _WORD))
        if longer.size:
            equal = pc.equal(self.texts.take(numbers[longer]), ids.take(positions[longer]))
            same[longer] = equal.to_numpy(zero_copy_only=False)
        return same if len(self) == self.size else same & (self.counts[numbers] != 0)

    def _probe(
        self, searching: np.ndarray, hashes: np.ndarray, places: np.ndarray, numbers: np.ndarray
    ) -> None:
        """Advances the `places` of the `searching` ids to an empty slot or to an equal hash.

        For an equal hash, it writes the number in that slot to `numbers`.
        """
        while len(searching):
            occupants = self._slots[places[searching]]
            is_taken = occupants != ABSENT
            matches = is_taken & (self._hashes.values[occupants] == hashes[searching])
            numbers[searching[matches]] = occupants[matches]
            searching = searching[is_taken & ~matches]
            places[searching] = (places[searching] + 1) & (len(self._slots) - 1)

    def _index_new_ids(self) -> None:
        """Enters the ids appended since the last lookup into the hash table.

        The table is rebuilt larger when it would be more than half full.
        """
        first = len(self._hashes.values)
        if first == self.size:
            return
        for start in range(first, self.size, _HASHED_AT_A_TIME):
            self._hashes.extend(text_hashes(self.texts.slice(start, _HASHED_AT_A_TIME)))
        if 2 * self.size > len(self._slots):
            self._slots = np.full(1 << (3 * self.size).bit_length(), ABSENT, np.int32)
            first = 0
        mask = len(self._slots) - 1
        for start in range(first, self.size, _HASHED_AT_A_TIME):
            numbers = np.arange(start, min(start + _HASHED_AT_A_TIME, self.size))
            places = (self._hashes.values[numbers] & np.uint64(mask)).astype(np.int64)
            while len(numbers):  # If several ids want the same free slot, one gets it.
                is_free = self._slots[places] == ABSENT
                self._slots[places[is_free]] = numbers[is_free]
                lost = self._slots[places] != numbers
                numbers = numbers[lost]
                places = (places[lost] + 1) & mask
