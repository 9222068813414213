"""The access keys for OSS: fixed ones from the environment, or the temporary keys of a RAM role.

RAM is Alibaba Cloud's access management. Its library renews a role's keys before they expire.
"""

import os
from importlib import import_module

import oss2

from sqlrec_runtime.errors import Error, require_extra

# For each environment variable: the module, class and argument of the library's provider. A
# provider is used only when its variable is set, so that no metadata service is contacted unless
# the user asks.
_ROLES = {
    "ALIBABA_CLOUD_CREDENTIALS_URI": ("uri", "URLCredentialsProvider", "uri"),
    "ALIBABA_CLOUD_OIDC_TOKEN_FILE": ("oidc", "OIDCRoleArnCredentialsProvider", "oidc_token_file_path"),
    "ALIBABA_CLOUD_ECS_METADATA": ("ecs_ram_role", "EcsRamRoleCredentialsProvider", "role_name"),
}  # fmt: skip


def credentials_provider(bucket: str) -> oss2.credentials.CredentialsProvider:
    """Returns the source of the keys for a bucket. Raises an Error if no keys are set up."""
    key = variable("OSS_ACCESS_KEY_ID")
    secret = variable("OSS_ACCESS_KEY_SECRET")
    if key and secret:
        return oss2.credentials.StaticCredentialsProvider(
            key, secret, variable("OSS_SESSION_TOKEN")
        )
    if name := next(filter(variable, _ROLES), None):
        require_extra("alibabacloud_credentials", "ram", "A RAM role's keys")
        return _RoleKeys(name)
    raise Error(
        f"There are no keys for oss://{bucket}. Set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET, "
        f"or for a RAM role one of {', '.join(_ROLES)}."
    )


def variable(name: str) -> str:
    """Returns an environment variable, or '' if it is unset.

    Raises an Error if the value is not printable ASCII.
    """
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise Error(f"{name} holds a character that cannot be part of it. Set it again.")
    return value


class _RoleKeys:
    """Provides a RAM role's current keys, which oss2 asks for before each request."""

    def __init__(self, setting: str) -> None:
        self._setting = setting
        self._provider: oss2.credentials.CredentialsProvider | None = None

    def get_credentials(self) -> oss2.credentials.Credentials:
        module, class_name, argument = _ROLES[self._setting]
        try:
            if self._provider is None:
                provider_class = getattr(
                    import_module(f"alibabacloud_credentials.provider.{module}"), class_name
                )
                self._provider = provider_class(**{argument: variable(self._setting)})
            keys = self._provider.get_credentials()
        except Exception as error:  # Its text may quote the reply, and so a key.
            raise Error(
                f"Cannot get keys for OSS through {self._setting} ({type(error).__name__}). "
                "Check that variable, and the role."
            ) from None
        return oss2.credentials.Credentials(
            keys.get_access_key_id(), keys.get_access_key_secret(), keys.get_security_token()
        )
