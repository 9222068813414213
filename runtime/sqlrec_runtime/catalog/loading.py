"""Finds a model's family, and has it load a stored version."""

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.catalog.table import TABLE, networks
from sqlrec_runtime.families.base import Family
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.store.store import StoredModel


def family_of(model: ModelType) -> Family:
    """A user's own model is in no entry of the table, and is a network."""
    new_family = next((entry.family for entry in TABLE if model in entry.models), networks)
    return new_family()


def load_scorer(stored: StoredModel) -> Scorer:
    return family_of(find_model(stored.metadata.type)).load(stored)


def load_list_model(stored: StoredModel, label: str | None = None) -> ListModel:
    """`label` is the one that a ranker of several orders by."""
    return family_of(find_model(stored.metadata.type)).load_list_model(stored, label)
