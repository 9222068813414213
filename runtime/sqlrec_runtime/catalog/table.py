"""The table of all model types, each with its family: the code that trains and loads it.

The front (the user's process) reads this table too, and needs only the declarations of the models.
A family imports heavy libraries such as SciPy. So each is behind a function, and is imported only
when one of its models is trained or loaded.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from sqlrec_runtime.families.auto import declaration as auto
from sqlrec_runtime.families.classical import declaration as classical
from sqlrec_runtime.families.interactions import declaration as interactions
from sqlrec_runtime.families.network import declaration as network
from sqlrec_runtime.families.network.deep_clustering.declaration import DEEP_CLUSTERING
from sqlrec_runtime.families.recommender import declaration as recommender
from sqlrec_runtime.families.trees import declaration as trees
from sqlrec_runtime.spec.models.types import ModelType

if TYPE_CHECKING:
    from sqlrec_runtime.families.base import Family


class Entry(NamedTuple):
    models: Sequence[ModelType]
    family: Callable[[], "Family"]  # Imports the family, and returns it


def networks() -> "Family":
    from sqlrec_runtime.families.network.family import Networks

    return Networks()


def _sasrec() -> "Family":
    from sqlrec_runtime.families.events import EventFamily
    from sqlrec_runtime.families.network.sequences import SASRec

    return EventFamily(network.SASREC, SASRec)


def _deep_clustering() -> "Family":
    from sqlrec_runtime.families.network.deep_clustering.family import DeepClustering

    return DeepClustering()


def _trees() -> "Family":
    from sqlrec_runtime.families.trees.family import Trees

    return Trees()


def _auto() -> "Family":
    from sqlrec_runtime.families.auto.family import Auto

    return Auto()


def _kmeans() -> "Family":
    from sqlrec_runtime.families.classical.kmeans import KMeans

    return KMeans()


def _svm() -> "Family":
    from sqlrec_runtime.families.classical.one_class_svm import OneClassSVM

    return OneClassSVM()


def _score_card() -> "Family":
    from sqlrec_runtime.families.classical.score_card import ScoreCard

    return ScoreCard()


def _forecasts() -> "Family":
    from sqlrec_runtime.families.classical.forecast import Forecasts

    return Forecasts()


def _interactions(name: str) -> "Family":
    from sqlrec_runtime.families.interactions.family import FAMILIES

    return FAMILIES[name]


def _recommender() -> "Family":
    from sqlrec_runtime.families.recommender.recommender import FAMILY

    return FAMILY


TABLE = [
    Entry(network.MODELS, networks),
    Entry([DEEP_CLUSTERING], _deep_clustering),
    Entry(trees.MODELS, _trees),
    Entry(auto.MODELS, _auto),
    Entry([classical.KMEANS], _kmeans),
    Entry([classical.SVM], _svm),
    Entry([classical.SCORE_CARD], _score_card),
    Entry([classical.FORECAST], _forecasts),
    *(Entry([model], partial(_interactions, model.name)) for model in interactions.MODELS),
    Entry([network.SASREC], _sasrec),
    Entry([recommender.RECOMMENDER], _recommender),
]
