"""Reads a column as lists of ids with optional weights, however each row writes its list."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import is_bytes, spelled_ids
from sqlrec_runtime.data.list_text import is_in_brackets, split_bare, split_bracketed, split_words
from sqlrec_runtime.data.mixed import is_mixed, parts_of_mixed
from sqlrec_runtime.data.values import flatten, floats, is_list, is_text, plain
from sqlrec_runtime.spec.columns import Ids

IsKnown = Callable[[pa.Array], np.ndarray]  # Says which of these texts are ids of the model


class Lists(NamedTuple):
    """The lists of all rows, flattened."""

    items: pa.Array  # Of all rows, in order. A NULL row counts as one NULL item.
    lengths: np.ndarray  # Each row's number of items
    weights: np.ndarray | None = None  # One for each item. None if there are no weights.


def weighted_items(array: pa.Array, ids: Ids, is_known: IsKnown | None = None) -> Lists:
    """Reads a column as the feature `ids` describes it.

    A row may be a list, a map from id to weight, the text of either, or a single id. A missing
    weight is 1. If the model was trained on real lists, a text that `is_known` as an id is not
    split.
    """
    array = plain(array)
    kind = array.type
    if is_mixed(kind):
        parts = parts_of_mixed(array)
        return _merged([(rows, weighted_items(part, ids, is_known)) for rows, part in parts])
    if ids.words:
        return _words(array)
    if pa.types.is_struct(kind):
        return _fields_as_entries(array)
    if pa.types.is_map(kind):
        return _entries(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind) and _is_entry(kind.value_type):
        return _entries(array)
    # Text that a model of format 1 or 2 was trained on lacks `quotes`, and keeps its simpler split.
    if _is_text_or_bytes(kind) and (ids.quotes or ids.trained_on_lists):
        lists = _split(_as_text(array), ids, is_known)
    else:
        lists = Lists(*flatten(array, ids.delimiter))
    has_pairs = is_text(lists.items.type) or (is_bytes(lists.items.type) and ids.trained_on_lists)
    if ids.pairs is None or not has_pairs:
        return lists
    # Each item is an id, then the separator, then perhaps a weight.
    halves = pc.split_pattern(_as_text(lists.items), ids.pairs, max_splits=1, reverse=True)
    halves = pc.list_slice(halves, start=0, stop=2, return_fixed_size_list=True)
    items = pc.utf8_trim_whitespace(pc.list_element(halves, 0))
    return Lists(items, lists.lengths, _weights(pc.list_element(halves, 1)))


def _words(array: pa.Array) -> Lists:
    if pa.types.is_nested(array.type):
        raise pa.ArrowInvalid("it was free text in training")
    return Lists(*split_words(array if is_text(array.type) else spelled_ids(array)))


def _is_text_or_bytes(kind: pa.DataType) -> bool:
    return is_text(kind) or is_bytes(kind)


def _as_text(array: pa.Array) -> pa.Array:
    return spelled_ids(array) if is_bytes(array.type) else array


def _split(texts: pa.Array, ids: Ids, is_known: IsKnown | None) -> Lists:
    """Splits each text in its own way: a known id not at all, and others by their brackets or without."""
    is_whole = np.zeros(len(texts), bool)
    if ids.trained_on_lists and is_known is not None:
        is_filled = pc.not_equal(pc.utf8_trim_whitespace(texts), "").fill_null(False)
        is_whole = is_known(texts.fill_null("")) & is_filled.to_numpy(zero_copy_only=False)
    is_bracketed = is_in_brackets(texts) & ~is_whole
    is_bare = ~(is_whole | is_bracketed)
    if is_bare.all():
        return Lists(*split_bare(texts, ids))
    if is_bracketed.all():
        return Lists(*split_bracketed(texts, ids))
    whole = Lists(texts.filter(is_whole), np.ones(np.count_nonzero(is_whole), np.int64))
    bracketed = Lists(*split_bracketed(texts.filter(is_bracketed), ids))
    bare = Lists(*split_bare(texts.filter(is_bare), ids))
    return _merged(
        [
            (np.flatnonzero(is_whole), whole),
            (np.flatnonzero(is_bracketed), bracketed),
            (np.flatnonzero(is_bare), bare),
        ]
    )


def _is_entry(kind: pa.DataType) -> bool:
    """Whether the type is a struct of key and value. Polars holds a map as a list of such structs."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == ["key", "value"]


def _entries(lists: pa.Array) -> Lists:
    """Reads lists of (key, value) structs as ids with weights."""
    entries, lengths = flatten(lists, delimiter=None)
    keys, weights = entries.flatten()
    return Lists(plain(keys), lengths, _weights(weights))


def _fields_as_entries(structs: pa.Array) -> Lists:
    """Reads a struct as a map from its fields' names to weights, without the NULL fields.

    That is how maps arrive from a JSON file: as one struct with the keys of all rows.
    """
    names = [None]
    rows = [np.flatnonzero(structs.is_null())]
    weights = [np.ones(structs.null_count)]
    for field, values in zip(structs.type, structs.flatten(), strict=True):
        names.append(field.name)
        rows.append(np.flatnonzero(values.is_valid()))
        weights.append(_weights(values.drop_null()))
    name_of_item = np.repeat(np.arange(len(names)), list(map(len, rows)))
    row_of_item = np.concatenate(rows)
    order = np.argsort(row_of_item, kind="stable")
    return Lists(
        pa.array(names, pa.string()).take(name_of_item[order]),
        np.bincount(row_of_item, minlength=len(structs)),
        np.concatenate(weights)[order],
    )


def _weights(values: pa.Array) -> np.ndarray:
    numbers = floats(values)
    if (np.abs(numbers) > np.finfo(np.float32).max).any():
        raise pa.ArrowInvalid("a weight is infinite, or too large for a float32")
    return np.nan_to_num(numbers, nan=1.0)


def _merged(parts: Sequence[tuple[np.ndarray, Lists]]) -> Lists:
    """Merges pairs of row numbers and those rows' lists into one Lists, in the order of the rows."""
    row_of_item = np.concatenate([np.repeat(rows, part.lengths) for rows, part in parts])
    order = np.argsort(row_of_item, kind="stable")
    items = [part.items for _, part in parts]
    if len({each.type for each in items}) > 1:
        items = list(map(spelled_ids, items))
    lengths = np.bincount(row_of_item, minlength=sum(len(rows) for rows, _ in parts))
    weights = None
    if any(part.weights is not None for _, part in parts):
        part_weights = [
            np.ones(len(part.items)) if part.weights is None else part.weights for _, part in parts
        ]
        weights = np.concatenate(part_weights)[order]
    return Lists(pa.concat_arrays(items).take(order), lengths, weights)
