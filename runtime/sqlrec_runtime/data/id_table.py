"""IdTable numbers the users or the items of a set of events, and looks up the ids of other rows.

Ids are matched by their *fingerprint*: a 64-bit hash of their text under the rule of ids.py. An id
that is not found as it is written gets a *second try* under its other spellings, so that 3 finds
'3.0' (see second_try.py).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import MAY_BE_UNTIDY, Spelling, distinct_ids, spelled_ids, written_ids
from sqlrec_runtime.data.old_ids import identity_of, old_second_try
from sqlrec_runtime.data.second_try import SecondTry
from sqlrec_runtime.data.values import is_text, plain, reading
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames

UNKNOWN = -1  # The number of an id that is NULL or is not in the table
_MAY_BE_UNTIDY = re.compile(MAY_BE_UNTIDY)
_FEW_ROWS = 128  # For up to this many rows, plain Python is faster than Arrow's kernels.
_HASHED_AT_A_TIME = 4096  # Texts
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads bits well


@dataclass(frozen=True)
class IdTable:
    """A row for each id, numbered from 0. An id is one column, or several together."""

    table: pa.Table  # The id's columns, and any that describe it
    names: list[str]  # The names of the id's columns
    index: np.ndarray  # Shape (2, ids): the sorted fingerprints, and the number of each
    id_rule: int = ID_RULE  # The version of the rule for equal ids. old_ids.py has earlier ones.

    @classmethod
    def of(
        cls,
        rows: pa.Table,
        names: Sequence[str],
        others: Sequence[str] = (),
        id_rule: int = ID_RULE,
    ) -> tuple["IdTable", np.ndarray]:
        """Builds the table of the distinct ids in `rows`, and returns it with each row's number.

        `names` are the id's columns. `others` are further columns to keep, which are taken from
        each id's last row. A row that is NULL in all of `names` gets UNKNOWN. The ids are numbered
        in sorted order, so the order of the rows does not affect the numbers.
        """
        keys, codes = np.unique(fingerprints(rows, names, id_rule), return_inverse=True)
        last_rows = np.empty(len(keys), np.int64)
        last_rows[codes] = np.arange(len(codes))
        known = np.flatnonzero(keys)  # NULL's fingerprint is 0.
        bound = ColumnNames(rows.column_names).bind_all([*names, *others])
        columns = {key: plain(rows[name].take(last_rows[known])) for key, name in bound.items()}
        if id_rule == ID_RULE:
            for name in names:
                columns[name] = _with_usual_spaces(columns[name], rows[bound[name]])
        distinct = pa.table(columns)
        order = pc.sort_indices(distinct, [(name, "ascending") for name in names]).to_numpy()
        numbers = np.full(len(keys), UNKNOWN, np.int32)
        numbers[known[order]] = np.arange(len(order))
        index = np.stack([keys[known], numbers[known].astype(np.uint64)])
        return cls(distinct.take(order), list(names), index, id_rule), numbers[codes]

    def __len__(self) -> int:
        return len(self.table)

    def numbers(self, rows: pa.Table) -> np.ndarray:
        """Each row's number, or UNKNOWN. `rows` has the id's columns, of any types."""
        numbers = self.exact_numbers(rows)
        missed = (numbers == UNKNOWN).nonzero()[0]
        if len(missed):
            keys = _fingerprints(rows.take(missed), self._second_tries)
            numbers[missed] = self._look_up(keys)
        return numbers

    def exact_numbers(self, rows: pa.Table) -> np.ndarray:
        """As `numbers`, with no second try."""
        return self._look_up(fingerprints(rows, self.names, self.id_rule))

    def numbers_of_distinct(self, rows: pa.Table) -> np.ndarray:
        """Like `numbers`, for rows that are known to be different ids.

        If the second try gives several rows one number, only an exact match keeps it.
        """
        numbers = self.numbers(rows)
        from_zero = numbers - UNKNOWN  # np.bincount takes no negative numbers.
        is_shared = np.bincount(from_zero)[from_zero] > 1
        doubtful = np.flatnonzero(is_shared & (numbers != UNKNOWN))
        if len(doubtful) and self.id_rule == ID_RULE:
            numbers[doubtful] = self.exact_numbers(rows.take(doubtful))
        return numbers

    def numbers_in_partial_table(self, rows: pa.Table, model_ids: "IdTable | None") -> np.ndarray:
        """Like `numbers`, for a table that a statement supplied, which may lack ids that exist.

        If such a table has only '10.1', then '10.10' may still be a different id. So a second try
        counts only if the model's table, `model_ids`, takes both for one id. Where the model cannot
        tell, it counts if one is text and the other is not.
        """
        if self.id_rule != ID_RULE:
            return self.numbers(rows)
        numbers = self.exact_numbers(rows)
        missed = np.flatnonzero(numbers == UNKNOWN)
        if not len(missed):
            return numbers
        matches = self._look_up(_fingerprints(rows.take(missed), self._second_tries))
        missed = missed[matches != UNKNOWN]
        matches = matches[matches != UNKNOWN]
        if len(missed):
            is_same = _confirm_matches(
                rows.take(missed), self.table.select(self.names).take(matches), model_ids
            )
            numbers[missed[is_same]] = matches[is_same]
        return numbers

    def filter(self, is_kept: np.ndarray) -> tuple["IdTable", np.ndarray]:
        """Returns the table of the ids that the mask keeps, and their new numbers by old number.

        The new number of an id that is not kept has no meaning.
        """
        new_numbers = np.cumsum(is_kept, dtype=np.int32) - 1
        keys, old_numbers = self.index[:, is_kept[self.index[1]]]
        index = np.stack([keys, new_numbers[old_numbers].astype(np.uint64)])
        # `take` copies, whereas a filtered table may still hold the bytes of the other rows.
        table = self.table.take(np.flatnonzero(is_kept))
        return replace(self, table=table, index=index), new_numbers

    def emptied(self) -> "IdTable":
        return replace(self, table=self.table.schema.empty_table(), index=self.index[:, :0])

    @cached_property
    def _second_tries(self) -> dict[str, Spelling]:
        """For each of the id's columns, how to spell a value that is not known as it is written."""
        if self.id_rule != ID_RULE:
            return dict.fromkeys(self.names, old_second_try)
        return {name: SecondTry(self.table[name]).respelled for name in self.names}

    def _look_up(self, keys: np.ndarray) -> np.ndarray:
        """The number of each fingerprint, or UNKNOWN."""
        if not len(self):
            return np.full(len(keys), UNKNOWN, np.int32)
        known_keys = self.index[0]
        known_numbers = self.index[1]
        positions = known_keys.searchsorted(keys)
        numbers = known_numbers.take(positions, mode="clip").astype(np.int32)
        numbers[known_keys.take(positions, mode="clip") != keys] = UNKNOWN
        return numbers


def fingerprints(rows: pa.Table, names: Sequence[str], id_rule: int = ID_RULE) -> np.ndarray:
    """A 64-bit hash of each row's id, which is the columns `names`. It is 0 if they are all NULL."""
    is_few = len(names) == 1 and len(rows) <= _FEW_ROWS
    column_index = rows.schema.get_field_index(names[0]) if is_few else -1
    if column_index >= 0:
        texts = _plain_ids(rows.column(column_index), id_rule)
        if texts is not None:
            return np.fromiter(map(farmhash.Fingerprint64, texts), np.uint64, len(texts))
    return _fingerprints(rows, dict.fromkeys(names, identity_of(id_rule)))


def _plain_ids(column: pa.ChunkedArray, id_rule: int) -> list[str] | None:
    """The ids as text, if they are integers or texts that need no rewriting. Otherwise None."""
    if column.null_count:
        return None
    if pa.types.is_integer(column.type):
        return list(map(str, column.to_pylist()))
    if id_rule != ID_RULE or not pa.types.is_string(column.type):
        return None
    texts: list[str] = column.to_pylist()
    return None if any(map(_MAY_BE_UNTIDY.search, texts)) else texts


def holds_text(column: pa.Array) -> bool:
    """Whether the column's values are text, even if it is dictionary-encoded."""
    return is_text(plain(column[:0]).type)


def first_rows_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first row of each distinct key, ascending, and each row's index into those."""
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[codes]


def mixed(keys: np.ndarray, others: np.ndarray | np.uint64) -> np.ndarray:
    """Hashes each pair of 64-bit numbers into one."""
    keys = (keys ^ others) * _MIXER
    return (keys ^ (keys >> np.uint64(32))) * _MIXER


def _fingerprints(rows: pa.Table, spellings: dict[str, Spelling]) -> np.ndarray:
    keys = np.zeros(len(rows), np.uint64)
    for id_column, name in ColumnNames(rows.column_names).bind_all(spellings).items():
        column = rows[name].combine_chunks()
        with reading(name, column, "one id in each row"):
            codes, ids = distinct_ids(column, spellings[id_column])
        keys = keys * _MIXER + _hashes(ids)[codes]
    return keys


def _hashes(texts: pa.Array) -> np.ndarray:
    """Hashes each text. NULL's hash is 0.

    Python's strings take ten times the memory of Arrow's, so only a few are made at a time.
    """
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _HASHED_AT_A_TIME):
        chunk = texts.slice(start, _HASHED_AT_A_TIME).to_pylist()
        hashes[start : start + len(chunk)] = np.array(
            [0 if text is None else farmhash.Fingerprint64(text) for text in chunk], np.uint64
        )
    return hashes


def _confirm_matches(asked: pa.Table, matched: pa.Table, model_ids: IdTable | None) -> np.ndarray:
    """Whether each row of `asked` is really the id in `matched` that a second try paired it with."""
    bound = ColumnNames(asked.column_names).bind_all(matched.column_names)
    types_differ = any(
        holds_text(asked[asked_name]) != holds_text(matched[matched_name])
        for matched_name, asked_name in bound.items()
    )
    if model_ids is None or not all(map(ColumnNames(matched.column_names).find, model_ids.names)):
        return np.full(len(asked), types_differ)
    asked_numbers = model_ids.numbers(asked)
    matched_numbers = model_ids.numbers(matched)
    return np.where(
        (asked_numbers != UNKNOWN) & (matched_numbers != UNKNOWN),
        asked_numbers == matched_numbers,
        types_differ,
    )


def _with_usual_spaces(ids: pa.Array, column: pa.ChunkedArray) -> pa.Array:
    """Respells each id as `column` most often writes it, where rows differ only in their spaces."""
    if not is_text(ids.type):
        return ids
    codes, texts = distinct_ids(column.combine_chunks(), spelled_ids)
    written = written_ids(texts)
    if written.equals(texts):
        return ids
    counts = np.bincount(codes, minlength=len(texts))
    spellings = pa.table({"text": texts, "id": written, "count": counts}).filter(counts > 0)
    spellings = spellings.sort_by([("count", "descending"), ("text", "ascending")])
    commonest = pc.index_in(written_ids(ids), spellings["id"].combine_chunks())
    return spellings["text"].combine_chunks().take(commonest).cast(ids.type)
