"""Chooses the label and the features of a TO TRAIN statement, from its staged rows.

The modules of `sqlrec.compiler` each make one decision, and this one calls them in order. A
model of rows, such as DeepFM, derives a feature from each column. A model of events, such as
ItemKNN, reads a user's id, an item's id and the items' attributes. With USING, either kind keeps
the features of its *base*, the stored model that it continues.
"""

from contextlib import AbstractContextManager, closing
from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.derive import derive_features
from sqlrec.compiler.events import check_kinds, event_features
from sqlrec.compiler.inherit import columns_left_out, inherited_features, inherited_label
from sqlrec.compiler.label import derive_labels
from sqlrec.compiler.label_text import describe_label
from sqlrec.compiler.negatives import ranker_label, retrieval_features
from sqlrec.compiler.options import at
from sqlrec.compiler.positive_class import require_known_positive_rows, with_earlier_positives
from sqlrec.compiler.profile import Profiler
from sqlrec.compiler.refresh import refreshed_features
from sqlrec.compiler.training import CheckedTrain
from sqlrec.compiler.vocabularies import check_vocabularies
from sqlrec.database.base import Stage
from sqlrec.language import syntax
from sqlrec.statements.context import Context
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Embedding, Feature, Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.lists.event_options import KindOptions
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.reading import read_settings, resolved_options
from sqlrec_runtime.spec.models.warm_start import check_inheritance
from sqlrec_runtime.spec.options.search import as_options
from sqlrec_runtime.store.stored import StoredModel


class FeatureChooser:
    """Makes the choices for one statement. Read `checked` afterwards: it may gain embedding.dim."""

    def __init__(
        self,
        statement: syntax.Training,
        checked: CheckedTrain,
        base: StoredModel | None,
        binding: Binding,
        context: Context,
    ) -> None:
        self.checked = checked
        self._statement = statement
        self._source = statement.source
        self._base = base
        self._binding = binding
        self._context = context

    def choose(self, stage: Stage) -> tuple[Label, list[Feature]]:
        settings = self.checked.settings
        base = self._base
        binding = self._binding
        emit = self._context.emit
        emit(Started("Deriving features"))
        with closing(Profiler(stage)) as profiler:
            label = self._label(profiler, stage)
            emit(Notice(describe_label(label, settings)))
            with self._at_options():
                check_kinds(profiler, binding.kind, settings.group(KindOptions), emit)
            if settings.model_type.id_groups:  # A model of events
                return label, self._event_features(profiler, label)
            # A warm start derives only what COLUMN spells out, to compare it with the base.
            requests = [
                (column, request)
                for column, request in binding.features
                if base is None or request.functions
            ]
            base_features = base.metadata.features if base else None
            features = derive_features(
                self._source, profiler, requests, settings, emit, base_features
            )
        if base is None:
            features = self._with_suitable_dim(features, stage.rows)
            features = features + retrieval_features(settings)
        else:
            features = self._inherited_features(base, features, label)
        with self._at_options():
            option_names = [option.name.text.lower() for option in self._statement.options]
            check_vocabularies(features, settings, option_names, emit)
        column_policy(settings).check_features(features, label)
        return label, features

    def _label(self, profiler: Profiler, stage: Stage) -> Label:
        statement = self._statement
        settings = self.checked.settings
        base = self._base
        blamed = statement.labels[0] if statement.labels else statement.into
        with at(self._source, blamed, statement.options):
            if base is None:
                label = derive_labels(profiler, self._binding.labels, settings)
                label = with_earlier_positives(label, self._earlier_labels())
                if settings.negatives.negatives and label.task == "retrieval":
                    label = ranker_label(label, stage.columns, settings)
            else:
                columns = self._binding.labels or base.metadata.label.columns
                label = inherited_label(base, columns, settings)
            require_known_positive_rows(label, settings)
            column_policy(settings).check_label(label)
        return label

    def _earlier_labels(self) -> list[Label]:
        """Returns the labels of the latest version of the model after INTO, if it has one."""
        into = self.checked.into
        try:
            return self._context.store(into).open(into).metadata.labels
        except Error:
            return []

    def _event_features(self, profiler: Profiler, label: Label) -> list[Feature]:
        base = self._base
        if base is None:
            return event_features(
                self._source, profiler, self._binding.features, self._context.emit
            )
        with self._at_options():
            features = refreshed_features(self._source, profiler, base, self._binding)
            check_inheritance(base.metadata, self.checked.settings, features, label)
        return features

    def _with_suitable_dim(self, features: list[Feature], rows: int) -> list[Feature]:
        """Gives the embeddings a dim that suits the size of the data, unless one was stated.

        The chosen dim is also recorded as embedding.dim in `checked`.
        """
        settings = self.checked.settings
        values = self.checked.values
        default_dim = settings.embedding.dim
        embeddings = [feature for feature in features if isinstance(feature, Embedding)]
        is_stated = "embedding.dim" in (*values, *settings.space) or stated_dims(self._binding)
        if (
            is_stated
            or {embedding.dim for embedding in embeddings} != {default_dim}
            or settings.model_type.module
            or settings.model_type.why_ignored("embedding.dim")
        ):
            return features
        dim = column_policy(settings).dim_for(rows, len(embeddings))
        if dim != default_dim and "embedding.dim" in resolved_options(settings):
            values = values | {"embedding.dim": dim}
            settings = read_settings(settings.model_type, values | as_options(settings.space))
            self.checked = replace(self.checked, values=values, settings=settings)
        return [replace(f, dim=dim) if isinstance(f, Embedding) else f for f in features]

    def _inherited_features(
        self, base: StoredModel, asked: list[Feature], label: Label
    ) -> list[Feature]:
        """Returns the base's features, after checking that the statement agrees with them."""
        statement = self._statement
        settings = self.checked.settings
        emit = self._context.emit
        with at(self._source, statement.warm_start or statement.into, statement.options):
            features = inherited_features(base, asked)
            check_inheritance(base.metadata, settings, features, label)
            unused = columns_left_out(base, self._binding, settings, emit)
        if unused:
            emit(Notice(f"As in {base}, these columns are not features: {listing(unused)}."))
        return features

    def _at_options(self) -> AbstractContextManager[None]:
        return at(self._source, self._statement.model_type, self._statement.options)


def stated_dims(binding: Binding) -> list[str]:
    """Returns the names of the features whose dim COLUMN states. A cross is named like a_X_b."""
    return [
        "_X_".join(part.column for part in request.parts) or column
        for column, request in binding.features
        if request.dim
    ]
