"""The optional columns that TO RECOMMEND adds to each listed item.

- recommend.explore adds the propensity: the chance that the item was listed there.
- recommend.reasons adds why the item was listed.
- recommend.signals adds the statistics of events that a ranker can learn from.
"""

import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.exploring import ExploredLists
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.reasons import reasons_for, reasons_schema
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.spec.lists.rules import PROPENSITY_COLUMN
from sqlrec_runtime.spec.models.list_checks import check_reasons
from sqlrec_runtime.spec.options.verbs import DetailOptions


class ListDetails:
    """Computes the optional columns. `schema` is empty if no option asks for any."""

    def __init__(
        self, model: ListModel, pipeline: Pipeline, options: DetailOptions, similar: bool
    ) -> None:
        self._pipeline = pipeline
        self._log = model.log if options.reasons else None
        self._signals = None
        fields: list[pa.Field] = []
        if pipeline.exploration is not None:
            fields.append(pa.field(PROPENSITY_COLUMN, pa.float64()))
        if options.reasons:
            check_reasons(model.stored.metadata, similar)
            assert model.log is not None
            fields += reasons_schema(model.log)
        if options.signals and similar:
            raise Error(
                "Signals are about a user and an item. Leave SIMILAR or recommend.signals out."
            )
        if options.signals:
            # This module imports Numba, which other lists do without.
            from sqlrec_runtime.recommending.signals.for_rankers import (
                RankerSignals,
                signal_columns,
            )

            columns = signal_columns(model.signals, with_clock=True)
            self._signals = RankerSignals(model.signals, pipeline.items, columns)
            fields += [pa.field(name, pa.float32()) for name in columns]
        self.schema = pa.schema(fields)

    def of(self, queries: Queries, listed: Candidates) -> pa.Table:
        """The columns for a batch of users' lists, with a row for each listed item."""
        columns = []
        if isinstance(listed, ExploredLists):
            columns.append(pa.array(listed.propensities))
        if self._log is not None:
            columns += reasons_for(self._pipeline, self._log, queries, listed).columns
        if self._signals is not None:
            signals = self._signals.at(queries.histories, listed).values()
            columns += [pa.array(values, from_pandas=True) for values in signals]
        return pa.table(columns, schema=self.schema)
