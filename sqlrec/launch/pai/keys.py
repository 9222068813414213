"""The access keys with which this machine calls PAI (Alibaba Cloud). They never reach a pod.

They are fixed keys from the environment, or the temporary keys of a role in RAM, Alibaba's access
management.
"""

from importlib import import_module

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.oss_keys import variable

KEY_VARIABLES = "ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET"
# For each variable that names a RAM role: the library's kind of credentials, and its argument
_ROLES = {
    "ALIBABA_CLOUD_CREDENTIALS_URI": ("credentials_uri", "credentials_uri"),
    "ALIBABA_CLOUD_OIDC_TOKEN_FILE": ("oidc_role_arn", "oidc_token_file_path"),
    "ALIBABA_CLOUD_ECS_METADATA": ("ecs_ram_role", "role_name"),
}


class Keys:
    """The credentials that a variable names. The SDK's own search would ask a metadata service."""

    def __init__(self) -> None:
        client = import_module("alibabacloud_credentials.client")
        models = import_module("alibabacloud_credentials.models")
        self._source, settings = _settings()
        try:
            self.credentials = client.Client(models.Config(**settings))
        except Exception as error:
            raise self._failure(error) from None

    def current_secrets(self) -> list[str]:
        """Returns the keys, for masking in messages. A role's keys are renewed here when due."""
        try:
            keys = self.credentials.get_credential()
        except Exception as error:
            raise self._failure(error) from None
        return list(filter(None, (keys.access_key_id, keys.access_key_secret, keys.security_token)))

    def _failure(self, error: Exception) -> Error:
        """Returns an error without the library's own text, which may quote a reply, and so a key."""
        return Error(
            f"Cannot get keys for PAI through {self._source} ({type(error).__name__}). "
            "Check that variable, and the role."
        )


def _settings() -> tuple[str, dict[str, str]]:
    """Returns the name of the variable that is used, and the library's settings for it."""
    key_id = variable("ALIBABA_CLOUD_ACCESS_KEY_ID")
    secret = variable("ALIBABA_CLOUD_ACCESS_KEY_SECRET")
    if key_id and secret:
        settings = {"type": "access_key", "access_key_id": key_id, "access_key_secret": secret}
        if token := variable("ALIBABA_CLOUD_SECURITY_TOKEN"):
            settings |= {"type": "sts", "security_token": token}
        return "ALIBABA_CLOUD_ACCESS_KEY_ID", settings
    for name, (kind, argument) in _ROLES.items():
        if value := variable(name):
            return name, {"type": kind, argument: value}
    raise Error(
        f"There are no keys for PAI. Set {KEY_VARIABLES}, "
        f"or for a RAM role one of {', '.join(_ROLES)}."
    )
