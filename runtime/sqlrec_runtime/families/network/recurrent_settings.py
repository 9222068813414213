"""Checks that the columns and options of a statement suit the recurrent networks."""

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.policies import NetworkColumnPolicy
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.spec.columns import Feature, Label, Number
from sqlrec_runtime.spec.options.declaration import OptionError


class SequenceColumnPolicy(NetworkColumnPolicy):
    """For the classifiers over sequences of ids, which need at least one sequence column."""

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses what any network does, and also features among which there is no sequence."""
        super().check_features(features, label)
        if not any(getattr(each, "length", None) for each in features):
            raise Error(
                f"{self.settings.model_type.name} needs a sequence, such as "
                "COLUMN EMBEDDING(SEQ_CATEGORY_ID(words, 16000), 64) or COLUMN SEQUENCE(words, 50)."
            )


class WindowColumnPolicy(NetworkColumnPolicy):
    """For RNNBasedTimeSeriesModel, whose row must be model.n_in steps of model.n_features numbers."""

    embeds = False

    def adapted(self, feature: Feature) -> list[Feature]:
        """Returns a numeric feature unchanged. Raises an Error for any other kind."""
        if not isinstance(feature, Number):
            raise Error(
                f"A window holds only numbers. Add {feature.column} to train.ignore, or if it is "
                f"a number, write COLUMN DENSE({feature.column})."
            )
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses features whose count of numbers does not suit the window's shape."""
        steps = self.settings.keywords["n_in"]
        per_step = self.settings.keywords["n_features"]
        numbers_in_row = sum(feature.size for feature in features if isinstance(feature, Number))
        if numbers_in_row != steps * per_step:
            raise Error(
                f"model.n_in = {steps} steps of model.n_features = {per_step} are "
                f"{steps * per_step} numbers, and a row has {numbers_in_row} beside its label. "
                "Change those options, or the query."
            )


class WindowSettings(NetworkSettings):
    """Refuses a search over the window's shape, which the query's columns decide."""

    def check_family_options(self) -> None:
        super().check_family_options()
        for name in self.space.keys() & {"model.n_in", "model.n_features"}:
            message = f"The query fixes {name}, so it cannot be searched."
            raise OptionError(self.space[name].prefix + name, message, in_value=False)
