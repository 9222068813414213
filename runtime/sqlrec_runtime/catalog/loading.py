"""Finds a model's family, the code that trains and loads it, and has it load a stored version."""

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.catalog.table import TABLE, networks
from sqlrec_runtime.families.base import Family
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.store.stored import StoredModel


def family_of(model: ModelType) -> Family:
    """Returns the family of a model type.

    A user's own model is not in the table: it is a network.
    """
    new_family = next((entry.family for entry in TABLE if model in entry.models), networks)
    return new_family()


def load_scorer(stored: StoredModel) -> Scorer:
    return family_of(find_model(stored.metadata.type)).load(stored)


def load_list_model(stored: StoredModel, label: str | None = None) -> ListModel:
    """Loads a version as a source of lists. A ranker with several labels orders by `label`."""
    return family_of(find_model(stored.metadata.type)).load_list_model(stored, label)
