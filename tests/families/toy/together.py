"""The smallest complete model of events. It lists the items that users had together.

test_new_family.py adds it to a copy of the runtime. It is also an example to start a model from.
"""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.recommending.event_model import EventModel, Needs
from sqlrec_runtime.recommending.items import with_zero_rows
from sqlrec_runtime.spec.models.event_models import EventModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup, Positive, option


class TogetherOptions(OptionGroup):
    power: Positive = option(1.0, "The power to which each count of shared users is raised.")


@dataclass(frozen=True)
class Together(EventModel):
    shared_users: np.ndarray  # (items, items)

    @classmethod
    def needs(cls, log, options):
        return Needs(bytes=8 * len(log.items) * (len(log.items) + len(log.users)), seconds=1)

    @classmethod
    def fit(cls, log, options, context):
        had = _had(log.liked, len(log.items))
        return cls((had.T @ had) ** options.power)

    def with_more_items(self, is_known):
        wider = with_zero_rows(self.shared_users, is_known)
        return Together(with_zero_rows(wider.T, is_known))

    def scores(self, histories):
        return _had(histories, len(self.shared_users)) @ self.shared_users


def _had(histories, item_count):
    """Returns an array of (histories, items), with 1 where the history has the item."""
    had = np.zeros((len(histories), item_count), np.float32)
    had[histories.rows, histories.items] = 1
    return had


TOGETHER = EventModelType("Together", TogetherOptions, "The items that users had together.")
FAMILY = EventFamily(TOGETHER, Together)
