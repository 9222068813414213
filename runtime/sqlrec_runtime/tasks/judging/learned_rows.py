"""Detects that TO EVALUATE or TO PROMOTE measures a model on rows that it was trained on.

Metrics on such rows say nothing about new ones. So the user is warned, and a promotion is refused
where the overlap is certain.
"""

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error
from sqlrec_runtime.monitoring.overlap import Overlap, overlap_of_events
from sqlrec_runtime.monitoring.reference import Reference
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice


def check_for_learned_rows(
    model: ListModel, dataset: Dataset, wanted: np.ndarray | None, decides: bool
) -> None:
    """Warns if the model seems to have learned these rows.

    It raises an Error instead if the result `decides` a promotion and the rows' times prove the
    overlap. `wanted` has the numbers of the rows by which lists are judged, if lists are measured.
    """
    overlap = _overlap(model, dataset, wanted)
    if overlap is None:
        return
    share = f"{overlap.share:.0%} of these rows"
    if overlap.time_column is None:
        text = (
            f"{model.stored} may have learned {share}: its training had {overlap.sign}. If so, "
            "its figures here are too good. Measure on later rows."
        )
    else:
        text = (
            f"{model.stored} has learned {share}: its training had them, with the same "
            f"{overlap.time_column}. So its figures here say nothing of new rows."
        )
        if decides:
            raise Error(
                f"{text} Nothing was promoted. Compare on later rows, or train without these. To "
                "move the alias all the same, use ALTER MODEL."
            )
    emit(Notice(text, warning=True))


def _overlap(model: ListModel, dataset: Dataset, wanted: np.ndarray | None) -> Overlap | None:
    """Compares the rows with the model's stored events, or else with its sample of training rows."""
    log = model.log
    if log is not None:
        if wanted is None:
            return None
        names = [*log.columns.user, *log.columns.item, *log.columns.describing]
        return overlap_of_events(log, dataset.table(names).take(wanted))
    reference = Reference.load(model.stored)
    if reference is None or reference.row_sample is None:
        return None
    return reference.row_sample.overlap(dataset)
