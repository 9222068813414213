"""Ids with their counts, in flat arrays. A change or a lookup costs the same however many there are."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ABSENT = -1
_WORD = 8
_ODD = np.uint64(0x9E3779B97F4A7C15)
_TAILS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
_HASHED_AT_A_TIME = 1 << 20


def text_hashes(ids: pa.Array) -> np.ndarray:
    """64 bits for each text, taken eight bytes at a time. Stored Bloom filters depend on them."""
    offsets, text = _buffers(ids)
    padded = np.concatenate([text, np.zeros(8, np.uint8)])
    words = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    starts = offsets[:-1]
    left = np.diff(offsets)
    hashes = _mixed(left.astype(np.uint64) * _ODD ^ words[starts] & _TAILS[np.minimum(left, 8)])
    longer = np.flatnonzero(left > 8)
    done = 8
    while len(longer):
        rest = left[longer] - done
        hashes[longer] = _mixed(
            hashes[longer] ^ words[starts[longer] + done] & _TAILS[np.minimum(rest, 8)]
        )
        longer = longer[rest > 8]
        done = done + 8
    return hashes


def _mixed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ values >> np.uint64(32)) * _ODD
    return values ^ values >> np.uint64(29)


def _buffers(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets that start at 0, and the bytes."""
    ids = ids.cast(pa.large_string())
    if not len(ids):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    offsets = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return offsets - offsets[0], np.frombuffer(ids.buffers()[2] or b"", np.uint8)[
        offsets[0] : offsets[-1]
    ]


class _Growing:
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
    """Ids are numbered as they come. A removed one keeps its number until `compact`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._text, self._offsets, self._hashes = map(_Growing, (np.uint8, np.int64, np.uint64))
        self._counts, self._runs = _Growing(np.int64), _Growing(np.int32)
        self._offsets.extend(np.zeros(1))
        self._slots: np.ndarray = np.zeros(0, np.int32)
        self._live = 0

    def __len__(self) -> int:
        return self._live

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def counts(self) -> np.ndarray:
        """0 for a removed id."""
        return self._counts.values

    @property
    def runs(self) -> np.ndarray:
        """The run that last met each id."""
        return self._runs.values

    @property
    def texts(self) -> pa.Array:
        buffers = (pa.py_buffer(each.values) for each in (self._offsets, self._text))
        return pa.LargeStringArray.from_buffers(self.size, *buffers)

    def append(self, ids: pa.Array, counts: np.ndarray, runs: np.ndarray | int) -> np.ndarray:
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
        self.counts[numbers[~is_new]], self.runs[numbers[~is_new]] = counts[~is_new], runs[~is_new]
        numbers[is_new] = self.append(
            ids if is_new.all() else ids.filter(is_new), counts[is_new], runs[is_new]
        )
        return numbers

    def remove(self, numbers: np.ndarray) -> None:
        self._live -= int(np.count_nonzero(self.counts[numbers]))
        self.counts[numbers] = 0

    def compact(self) -> np.ndarray | None:
        """If many are removed, numbers the others anew and returns their old numbers."""
        if self.size <= 1.5 * len(self):
            return None
        kept = np.flatnonzero(self.counts)
        held = self.texts.take(kept), self.counts[kept], self.runs[kept]
        self._clear()
        self.append(*held)
        return kept

    def find(self, ids: pa.Array) -> np.ndarray:
        found = np.full(len(ids), ABSENT, np.int64)
        if not len(self) or not len(ids):
            return found
        with self._lock:
            self._index_new_ids()
        ids = ids.cast(pa.large_string())
        mask = len(self._slots) - 1
        hashes = text_hashes(ids)
        places = (hashes & np.uint64(mask)).astype(np.int64)
        open_ = np.arange(len(ids))
        while len(open_):
            self._probe(open_, hashes, places, found)
            open_ = open_[found[open_] != ABSENT]
            open_ = open_[~self._is_live_and_same(found[open_], ids, open_)]
            found[open_], places[open_] = ABSENT, (places[open_] + 1) & mask
        return found

    def _is_live_and_same(
        self, numbers: np.ndarray, ids: pa.Array, places: np.ndarray
    ) -> np.ndarray:
        """Two ids may share a fingerprint, unless they are of one length and fit into one word."""
        offsets = self._offsets.values
        lengths = pc.binary_length(ids).fill_null(-1).to_numpy()[places]
        same = offsets[numbers + 1] - offsets[numbers] == lengths
        if (longer := np.flatnonzero(same & (lengths > _WORD))).size:
            equal = pc.equal(self.texts.take(numbers[longer]), ids.take(places[longer]))
            same[longer] = equal.to_numpy(zero_copy_only=False)
        return same if len(self) == self.size else same & (self.counts[numbers] != 0)

    def _probe(
        self, open_: np.ndarray, hashes: np.ndarray, places: np.ndarray, found: np.ndarray
    ) -> None:
        """Moves each place on to an empty slot, or to one with the same fingerprint."""
        while len(open_):
            numbers = self._slots[places[open_]]
            is_taken = numbers != ABSENT
            matches = is_taken & (self._hashes.values[numbers] == hashes[open_])
            found[open_[matches]] = numbers[matches]
            open_ = open_[is_taken & ~matches]
            places[open_] = (places[open_] + 1) & (len(self._slots) - 1)

    def _index_new_ids(self) -> None:
        first = len(self._hashes.values)
        if first == self.size:
            return
        for start in range(first, self.size, _HASHED_AT_A_TIME):
            self._hashes.extend(text_hashes(self.texts.slice(start, _HASHED_AT_A_TIME)))
        if 2 * self.size > len(self._slots):
            self._slots, first = np.full(1 << (3 * self.size).bit_length(), ABSENT, np.int32), 0
        mask = len(self._slots) - 1
        for start in range(first, self.size, _HASHED_AT_A_TIME):
            numbers = np.arange(start, min(start + _HASHED_AT_A_TIME, self.size))
            places = (self._hashes.values[numbers] & np.uint64(mask)).astype(np.int64)
            while len(numbers):  # Of those that want the same free slot, one gets it.
                is_free = self._slots[places] == ABSENT
                self._slots[places[is_free]] = numbers[is_free]
                lost = self._slots[places] != numbers
                numbers = numbers[lost]
                places = (places[lost] + 1) & mask
