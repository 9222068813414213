"""A module for each kind of feature: what it learns from the training rows, and how it encodes.

A categorical feature is encoded by an indexer, which gives each value an integer index. base.py has
the interface, and `new_indexer` chooses the class.
"""

from sqlrec_runtime.features.kinds.base import Indexer
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.calendar import CalendarBuckets
from sqlrec_runtime.features.kinds.crossed import CrossBuckets
from sqlrec_runtime.features.kinds.hashed import HashBuckets
from sqlrec_runtime.features.kinds.indexed import IndexBuckets
from sqlrec_runtime.features.kinds.moments import MomentBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import (
    AnyCategory,
    Bins,
    Calendar,
    Crossed,
    Hashed,
    Indexed,
    Moment,
)
from sqlrec_runtime.spec.options.shared import AdmissionOptions


def new_indexer(
    category: AnyCategory, options: AdmissionOptions | None = None, shared: int = 1
) -> Indexer:
    """Returns a new, unfitted indexer for the category.

    Only a vocabulary uses `options`, and `shared`, the number of indexes that its rare ids share.
    """
    match category:
        case Hashed():
            return HashBuckets(category.buckets)
        case Indexed():
            return IndexBuckets(category.buckets)
        case Calendar():
            return CalendarBuckets(category.part)
        case Moment():
            return MomentBuckets(category)
        case Bins():
            return NumberBuckets(category)
        case Crossed():
            return CrossBuckets(category.buckets, [new_indexer(part) for part in category.parts])
    return Vocabulary(options or AdmissionOptions(), shared)
