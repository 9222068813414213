"""The flags of `submit --on pai`: where on Alibaba Cloud's PAI a job's pods run, and as whom.

They are kept in the job's record, and hold no access key.
"""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlrec.launch.pods.names import check_image, option_prefix
from sqlrec_runtime.errors import Error

_ENDPOINT_VARIABLE = "SQLREC_PAI_ENDPOINT"
ALL_ROLES = "all"  # The key of an instance type that is given without a role
_ROLES = ("chief", "worker", "ps", "evaluator")
# For each setting, its pattern and its description. No message repeats a value, which may be a key
# that was given by mistake.
_FORMS = {
    "--workspace": (r"[\w-]+", "a workspace's id, such as 12345"),
    "--ram-role": (r"acs:ram::\d+:role/[\w.-]+", "an ARN, such as acs:ram::12345:role/trainer"),
    "--region": (r"[a-z]+(-[a-z0-9]+)+", "a region's id, such as cn-hangzhou"),
    "--quota": (r"[\w-]+", "a resource quota's id, such as quota12345"),
    "--instance-type": (r"[a-z]+(\.[\w-]+)+", "a type such as ecs.g6.xlarge, or ps=ecs.r7.large"),
    _ENDPOINT_VARIABLE: (
        r"https?://[\w.-]+(:\d+)?",
        "a host, such as pai-dlc-vpc.cn-hangzhou.aliyuncs.com",
    ),
}


@dataclass(frozen=True)
class PaiTarget:
    image: str
    workspace: str
    ram_role: str  # The pods get its keys from PAI, so that none travels with the job.
    region: str
    endpoint: str
    quota: str | None
    instance_types: dict[str, str]  # Without a quota: by role, or under ALL_ROLES
    store_variables: dict[str, str]  # They tell the pods where OSS is.
    submitted: float = field(default_factory=time.time)  # PAI searches its jobs by their age.

    @classmethod
    def of_flags(
        cls,
        image: str,
        workspace: str,
        ram_role: str,
        region: str | None,
        quota: str | None,
        instance_types: Sequence[str],
    ) -> "PaiTarget":
        """Returns the target that the flags describe.

        Raises an Error unless exactly one of --instance-type and --quota is given.
        """
        check_image(image)
        if (quota is None) == (not instance_types):
            raise Error(
                "--on pai needs either --instance-type, for public resources, or --quota, "
                "and not both."
            )
        store_variables = _store_variables(region)
        if region is None:
            region = store_variables["OSS_REGION"]
        return cls(
            image=image,
            workspace=_checked("--workspace", workspace),
            ram_role=_checked("--ram-role", ram_role),
            region=_checked("--region", region),
            endpoint=_endpoint(region),
            quota=None if quota is None else _checked("--quota", quota),
            instance_types=_types_by_role(instance_types),
            store_variables=store_variables,
        )

    def instance_type(self, role: str) -> str | None:
        """Returns a role's instance type. The chief's is by default a worker's."""
        names = (role, option_prefix(role), ALL_ROLES)
        return next(filter(None, map(self.instance_types.get, names)), None)

    @property
    def account(self) -> str:
        """The account that owns the role."""
        return self.ram_role.split(":")[3]  # As in acs:ram::12345:role/trainer


def _checked(setting: str, value: str) -> str:
    pattern, meaning = _FORMS[setting]
    if not re.fullmatch(pattern, value, re.ASCII):
        raise Error(f"{setting} takes {meaning}.")
    return value


def _endpoint(region: str) -> str:
    endpoint = os.environ.get(_ENDPOINT_VARIABLE, "").strip() or f"pai-dlc.{region}.aliyuncs.com"
    if "://" not in endpoint:
        endpoint = f"https://{endpoint}"
    return _checked(_ENDPOINT_VARIABLE, endpoint.rstrip("/"))


def _types_by_role(texts: Sequence[str]) -> dict[str, str]:
    """Parses the values of --instance-type. Each is TYPE, for all roles, or ROLE=TYPE."""
    types: dict[str, str] = {}
    for text in texts:
        role, has_role, instance_type = text.rpartition("=")
        if not has_role:
            role = ALL_ROLES
        elif role not in _ROLES:
            raise Error(f"--instance-type takes ROLE=TYPE only for {', '.join(_ROLES)}.")
        if role in types:
            raise Error(f"--instance-type is given twice for {role}. Give it once.")
        types[role] = _checked("--instance-type", instance_type)
    return types


def _store_variables(pai_region: str | None) -> dict[str, str]:
    """Returns the variables that tell pods where OSS is, preferring its internal endpoint."""
    from sqlrec_runtime.store.oss import endpoint_and_region  # It loads oss2.

    endpoint, region = endpoint_and_region()
    is_public = endpoint.rstrip("/") == f"https://oss-{region}.aliyuncs.com"
    if is_public and pai_region in (None, region):
        # Traffic through the public endpoint is billed, and passes PAI's slow shared gateway.
        endpoint = f"https://oss-{region}-internal.aliyuncs.com"
    variables = {"OSS_ENDPOINT": endpoint, "OSS_REGION": region}
    if custom_domain := os.environ.get("OSS_CNAME"):
        variables["OSS_CNAME"] = custom_domain
    return variables
