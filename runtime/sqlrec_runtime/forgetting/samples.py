"""For FORGET: erases ids from what a model version keeps of its training rows.

That is the background (a sample of typical rows), the histograms that TO MONITOR compares with, a
score card's report, the names of online training's slices, and the hashes of rows.
"""

import json
from collections.abc import Mapping
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.learned_rows import INDEX_FILE
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.features.distributions import OTHER, sources_of
from sqlrec_runtime.features.saving import add_background, load_background
from sqlrec_runtime.forgetting.matching import ErasedIds
from sqlrec_runtime.monitoring.reference import FILE as DISTRIBUTIONS_FILE
from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.models.types import REPORT_FILE
from sqlrec_runtime.store.arrays import add_table, map_table
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

ByColumn = Mapping[str, ErasedIds]  # The ids to erase, by the column's name


def erase_from_background(stored: StoredModel, rewrite: Rewrite, erased: ByColumn) -> None:
    """Replaces each value that holds an erased id by another row's, or by NULL if none is left."""
    if not stored.files("background.arrow"):
        return
    background = changed = load_background(stored)
    sources = sources_of(stored.metadata.features)
    for column, ids in erased.items():
        values = background[column].combine_chunks()
        source = sources[column]
        if isinstance(source, Ids) and source.pooled:
            items, lengths, _ = weighted_items(values, source)
            rows = np.repeat(np.arange(len(values)), lengths)
            is_erased = np.isin(np.arange(len(values)), rows[ids.among(items)])
        else:
            is_erased = ids.among(values)
        if not is_erased.any():
            continue
        source_rows = np.arange(len(values))
        source_rows[is_erased] = np.resize(np.flatnonzero(~is_erased), np.count_nonzero(is_erased))
        replaced = values.take(
            pa.array(source_rows, mask=np.full(len(source_rows), is_erased.all()))
        )
        changed = changed.set_column(changed.column_names.index(column), column, replaced)
    if changed is not background:
        add_background(rewrite, changed)


def erase_from_distributions(stored: StoredModel, rewrite: Rewrite, erased: ByColumn) -> None:
    """Merges the histogram bins of erased ids into the bin for all other ids.

    Only common ids have a bin of their own.
    """
    if not stored.files(DISTRIBUTIONS_FILE):
        return
    reference = stored.json(DISTRIBUTIONS_FILE)
    is_changed = False
    for column, ids in erased.items():
        distribution = reference["columns"].get(column, {})
        is_erased = ids.among_texts(distribution.get("ids", []))
        if not is_erased.any():
            continue
        is_changed = True
        # OTHER is -3. The last three bins are for other ids, unseen ids and NULL.
        id_counts = distribution["counts"][:OTHER]
        last_counts = distribution["counts"][OTHER:]
        last_counts[OTHER] += sum(compress(id_counts, is_erased))
        distribution["ids"] = list(compress(distribution["ids"], ~is_erased))
        distribution["counts"] = [*compress(id_counts, ~is_erased), *last_counts]
    if is_changed:
        rewrite.add(DISTRIBUTIONS_FILE, json.dumps(reference).encode())


def erase_from_report(stored: StoredModel, rewrite: Rewrite, erased: ByColumn) -> None:
    """Removes the erased ids' rows from a score card's report, which has a row for each id."""
    if not stored.files(REPORT_FILE):
        return
    report = map_table(stored, REPORT_FILE)
    if "bin" not in report.column_names:
        return
    is_erased = np.zeros(len(report), bool)
    for column, ids in erased.items():
        rows = np.flatnonzero(pc.equal(report["column"], column).fill_null(False).to_numpy())
        is_erased[rows] = ids.among(report["bin"].take(rows))
    if is_erased.any():
        add_table(rewrite, REPORT_FILE, report.take(np.flatnonzero(~is_erased)))


def erase_from_slices(
    stored: StoredModel, rewrite: Rewrite, erased: ByColumn
) -> dict[str, dict[str, int]]:
    """Removes the slices of online training that are named by erased ids, and returns the others.

    Slices have such names when train.online_by is the users' column.
    """
    slices = dict(stored.metadata.slices)
    for column, ids in erased.items():
        names = list(slices.get(column.lower(), {}))
        erased_names = set(compress(names, ids.among_texts(names)))
        if not erased_names:
            continue
        slices[column.lower()] = {
            name: value
            for name, value in slices[column.lower()].items()
            if name not in erased_names
        }
        if stored.files(INDEX_FILE):
            index = stored.json(INDEX_FILE)
            index["of_this_job"] = [
                name for name in index["of_this_job"] if name not in erased_names
            ]
            for part in ("digests", "slices"):
                index[part] = {
                    name: value for name, value in index[part].items() if name not in erased_names
                }
            rewrite.add(INDEX_FILE, json.dumps(index).encode())
    return slices


def erase_row_hashes(stored: StoredModel, rewrite: Rewrite) -> None:
    """Removes all hashes of training rows.

    A hash does not say whose row it is, so all must go: each could confirm a guess of its row.
    """
    so_far = rewrite.so_far(stored)
    if stored.files(DISTRIBUTIONS_FILE):
        reference = so_far.json(DISTRIBUTIONS_FILE)
        if reference.pop("row_sample", None):
            rewrite.add(DISTRIBUTIONS_FILE, json.dumps(reference).encode())
    hash_files = [file for file in stored.files("slices/") if file != INDEX_FILE]
    if hash_files:
        rewrite.add(INDEX_FILE, json.dumps(so_far.json(INDEX_FILE) | {"slices": {}}).encode())
        for file in hash_files:
            rewrite.remove(file)
