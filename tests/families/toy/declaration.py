from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup, Positive, option


class MeansOptions(OptionGroup):
    smoothing: Positive = option(1.0, "Rows of each class that every id starts with.")


class MeansType(ModelType):
    family = "toy.family:Means"


MODELS = [MeansType("Means", MeansOptions, "The mean label of each id of the first column.")]
