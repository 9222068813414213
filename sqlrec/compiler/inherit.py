"""The features and the label of a warm start, whose statement must agree with the old model."""

from dataclasses import replace

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Categorical, Feature, Label, Number, as_one
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel


def inherited_features(base: StoredModel, asked: list[Feature]) -> list[Feature]:
    """The model's own features, with any options that COLUMN sets anew."""
    features = list(base.metadata.features)
    for wanted in asked:
        places = [i for i, each in enumerate(features) if _declared(each) == _declared(wanted)]
        if not places:
            rows = [
                row for row in base.metadata.summary if row.column.lower() == wanted.column.lower()
            ]
            has = f"has no column {wanted.column}"
            if rows:
                has = f"has {wanted.column} as a {rows[0].kind}" + (
                    f" of dim {rows[0].dim}" if rows[0].dim else ""
                )
            raise Error(
                f"{base} {has}, and a warm start cannot change that. Leave the COLUMN entry out, "
                "or train without USING."
            )
        old = features[places[0]]
        if isinstance(old, Categorical) and isinstance(wanted, Categorical):
            features[places[0]] = replace(old, options=old.options | wanted.options)
    return features


def inherited_label(base: StoredModel, columns: list[str], settings: TrainSettings) -> Label:
    if len(columns) != len(base.metadata.label.columns):
        names = base.metadata.label.column or "none"
        raise Error(f"The labels of {base} are: {names}. A warm start keeps them.")
    label, task = base.metadata.labels[0], settings.task
    classes = [str(each).lower() for each in label.classes]
    vocabulary = [str(each).lower() for each in task.label_vocabulary or classes]
    positive = settings.train.positive_label
    for option, differs in {
        "model.n_classes": task.n_classes not in (None, len(classes)),
        "model.label_vocabulary": sorted(vocabulary) != sorted(classes),
        "train.positive_label": positive is not None
        and [positive] != label.classes[1:]
        and [str(positive).lower()] != classes[1:],
    }.items():
        if differs:
            message = f"The classes of {base} are {label.classes}, and a warm start keeps them."
            raise OptionError(option, f"{message} Leave {option} out.")
    return as_one(
        [
            replace(each, column=name)
            for each, name in zip(base.metadata.labels, columns or [""], strict=True)
        ]
    )


def _declared(feature: Feature) -> tuple[object, ...]:
    """What a statement decides about a feature. The rest follows the day's data."""
    if isinstance(feature, Number):
        return feature.column.lower(), feature.group, feature.size
    stated = [getattr(feature, name, None) for name in ("dim", "combiner", "share")]
    category = [
        getattr(feature.category, name, None) for name in ("buckets", "count", "boundaries")
    ]
    kinds = feature.type, feature.category.type, bool(getattr(feature, "length", None))
    return feature.column.lower(), feature.group, *kinds, *stated, *category
