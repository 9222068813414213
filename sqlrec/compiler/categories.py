"""The category that a column function asks for, given what its column holds."""

from dataclasses import replace
from typing import TypedDict

from sqlrec.compiler.columns import Request
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec.compiler.text_lists import require_split, sparse_ids
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import (
    MAP_PAIRS,
    Bins,
    Category,
    Hashed,
    Ids,
    Indexed,
    Number,
    SimpleCategory,
)
from sqlrec_runtime.spec.events import Listener, Notice

_EXACT_FLOATS = {"FLOAT": 2.0**24, "DOUBLE": 2.0**53}  # Up to here, each holds every integer.


def category_of(
    profiler: Profiler, profile: Profile, request: Request, emit: Listener
) -> SimpleCategory:
    if request.uses("BUCKET"):
        numbers = dense(profile, request)
        return Bins(profile.name, request.bins, request.boundaries, numbers.size, numbers.delimiter)
    if request.uses("TEXT"):
        return _words(profile)
    refuse_rounded_ids(profile)
    ids = _ids(profiler, profile, request)
    layout = layout_of(ids)
    is_indexed = request.uses("CATEGORY_ID", "SEQ_CATEGORY_ID")
    is_shaped = request.uses("SPARSE") and not request.uses("CATEGORY", "CATEGORY_HASH")
    size = request.buckets if is_indexed else request.size if is_shaped else None
    wants_integers = (request.dtype or "").startswith("int")
    items = profiler.items(profile, ids) if size or wants_integers else None
    if items and wants_integers and not items.are_integers and not request.uses("CATEGORY_HASH"):
        raise Error(f"{profile.name} holds ids that are not integers. Make its dtype string.")
    if request.uses("CATEGORY_HASH"):
        return Hashed(profile.name, request.buckets or 1, **layout)
    if not size or items is None:
        return ids
    if items.are_integers and request.dtype != "string":
        if items.lowest >= 0 and items.highest < size:
            return Indexed(profile.name, size, **layout)
        if is_indexed:
            raise Error(
                f"{profile.name} holds ids from {items.lowest} to {items.highest}, and n = {size} "
                f"allows 0 to {size - 1}. Raise n, or use CATEGORY, which needs none."
            )
    emit(
        Notice(f"The ids in {profile.name} are not numbers below {size}, so they get a vocabulary.")
    )
    return ids


def refuse_rounded_ids(profile: Profile) -> None:
    if profile.largest > _EXACT_FLOATS.get(profile.type, float("inf")):
        raise Error(
            f"{profile.name} is a {profile.type} too large to tell ids apart, so some may have "
            "merged. Store the ids as integers or text. If these values are exact, cast the "
            "column to text in the query."
        )


class ListLayout(TypedDict):
    pooled: bool
    delimiter: str | None
    pairs: str | None
    quotes: bool


def layout_of(ids: Ids) -> ListLayout:
    """How the column's lists are written, as arguments for another kind of ids."""
    return ListLayout(
        pooled=ids.pooled, delimiter=ids.delimiter, pairs=ids.pairs, quotes=ids.quotes
    )


def _words(profile: Profile) -> Category:
    if profile.kind is not Kind.TEXT or profile.is_list:
        raise Error(
            f"TEXT reads the words of a text, and {profile.name} is {profile.type}. Give its name "
            "alone, or make it one text in the query."
        )
    return Category(profile.name, pooled=True, words=True)


def _ids(profiler: Profiler, profile: Profile, request: Request) -> Category:
    ids = Category(profile.name, pooled=profile.is_list, pairs=request.pairs)
    weighted = request.uses("WEIGHTED_CATEGORY")
    if profile.kind is not Kind.TEXT or profile.is_map:
        if (weighted or request.pairs) and not profile.is_map:
            raise Error(f"{profile.name} has no weights. Those come as 'id:weight' text, or a MAP.")
        return replace(ids, pairs=MAP_PAIRS if profile.is_map else None)
    if weighted and profile.is_json:  # A map, which its database could hold only as text
        return replace(ids, pooled=True, delimiter=",", pairs=MAP_PAIRS, quotes=True)
    delimiter = request.delimiter
    if delimiter is not None:
        ids = replace(ids, pooled=True, delimiter=delimiter)
    is_sparse = request.uses("SPARSE", "WEIGHTED_CATEGORY")
    if is_sparse:
        ids = sparse_ids(profiler, profile, ids)
    elif delimiter is None and not profile.is_list and _holds_lists(profile, request):
        delimiter = profile.delimiter_hint or (" " if profile.is_spaced else ",")
        ids = replace(ids, pooled=True, delimiter=delimiter)
    if weighted and ids.pairs is None:
        ids = replace(ids, pairs=":")
    if ids.delimiter is not None:
        require_split(profiler, profile, ids, is_sparse)
    return replace(ids, quotes=ids.delimiter is not None)


def _holds_lists(profile: Profile, request: Request) -> bool:
    is_integer_lists = profile.is_integers and profile.longest > 1
    return is_integer_lists or request.uses("SEQUENCE", "SEQ_CATEGORY_ID")


def dense(profile: Profile, request: Request) -> Number:
    name = profile.name
    size = request.size
    delimiter = request.delimiter
    if request.dtype == "string" or profile.is_map:
        raise Error(f"{name} is not numbers. Write CATEGORY({name}).")
    if profile.has_text_dates:
        raise Error(
            f"The column {name} must hold numbers, but it has dates as text. Cast it first."
        )
    if profile.kind is Kind.TEXT and not profile.is_list:
        if delimiter not in (None, ","):
            if size is None:
                raise Error(f"Give DENSE the number of values in {name}, as its second argument.")
            return Number(name, size, delimiter, request.group)
        delimiter = ","
    if profile.shortest != profile.longest:
        raise Error(
            f"The column {name} has from {profile.shortest} to {profile.longest} numbers in a row, "
            f"and a dense vector needs equally many. Pad it in the query, or if these are ids, "
            f"write CATEGORY({name})."
        )
    found = profile.longest or 1
    if size not in (None, found):
        raise Error(f"The shape asks for {size} numbers in each row, but {name} has {found}.")
    return Number(name, found, delimiter if found > 1 else None, request.group)
