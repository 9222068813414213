"""The flags of `submit --on kubernetes`: where a job's pods run.

They are kept in the job's record.
"""

import re
from dataclasses import dataclass
from typing import Any

from sqlrec.launch.pods.names import check_image
from sqlrec_runtime.errors import Error

Manifest = dict[str, Any]  # An object of Kubernetes or a part of one, whose API server checks it

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"  # A DNS label of up to 63 characters


@dataclass(frozen=True)
class KubernetesTarget:
    image: str
    namespace: str | None = None
    secret: str | None = None  # The name of the Secret with the model store's keys
    context: str | None = None  # Of the kubeconfig. A job keeps to the one that it began with.
    pod_template: Manifest | None = None

    def __post_init__(self) -> None:
        check_image(self.image)
        for flag, name, pattern in (
            ("--namespace", self.namespace, _LABEL),
            ("--secret", self.secret, rf"{_LABEL}(\.{_LABEL})*"),
        ):
            # The value is not repeated: it may be a key, given in the place of its Secret's name.
            if name is not None and not re.fullmatch(pattern, name):
                raise Error(f"{flag} takes a Kubernetes name: small letters, digits and hyphens.")
