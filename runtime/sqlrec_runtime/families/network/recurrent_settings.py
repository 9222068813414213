"""The columns that the recurrent networks need."""

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.policies import NetworkColumnPolicy
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.spec.columns import Feature, Label, Number
from sqlrec_runtime.spec.options.declaration import OptionError


class SequenceColumnPolicy(NetworkColumnPolicy):
    def check_features(self, features: list[Feature], label: Label) -> None:
        super().check_features(features, label)
        if not any(getattr(each, "length", None) for each in features):
            raise Error(
                f"{self.settings.model_type.name} needs a sequence, such as "
                "COLUMN EMBEDDING(SEQ_CATEGORY_ID(words, 16000), 64) or COLUMN SEQUENCE(words, 50)."
            )


class WindowColumnPolicy(NetworkColumnPolicy):
    embeds = False

    def adapted(self, feature: Feature) -> list[Feature]:
        if not isinstance(feature, Number):
            raise Error(
                f"A window holds only numbers. Add {feature.column} to train.ignore, or if it is "
                f"one, write COLUMN DENSE({feature.column})."
            )
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        steps = self.settings.keywords["n_in"]
        each = self.settings.keywords["n_features"]
        found = sum(feature.size for feature in features if isinstance(feature, Number))
        if found != steps * each:
            raise Error(
                f"model.n_in = {steps} steps of model.n_features = {each} are {steps * each} numbers, "
                f"and a row has {found} beside its label. Change those options, or the query."
            )


class WindowSettings(NetworkSettings):
    def check_family_options(self) -> None:
        super().check_family_options()
        for name in self.space.keys() & {"model.n_in", "model.n_features"}:
            message = f"The query fixes {name}, so it cannot be searched."
            raise OptionError(self.space[name].prefix + name, message, in_value=False)
