"""Reads, checks and merges `--pod-template`: what a site adds to every training pod on Kubernetes.

That may be tolerations, volumes or a sidecar. In the merge, *ours* is the pod that sqlrec builds,
and *theirs* is the user's template. Fields that sqlrec depends on are refused.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from sqlrec.launch.kubernetes.target import Manifest
from sqlrec_runtime.errors import Error, import_extra, is_secret, listing
from sqlrec_runtime.spec.cluster import PLACE_VARIABLE

CONTAINER = "sqlrec"  # The name of the container that trains
_EXAMPLE = "such as `spec: {nodeSelector: {pool: ml}}`"
# In these lists, their item replaces ours that has the same key. Other lists are added to ours.
_KEYS = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "ports": "containerPort"}
_LISTS = {*_KEYS, "envFrom", "containers", "initContainers"}  # The fields that must be lists
_HOST_NAMES = "the pods find each other by the names that sqlrec gives them"
_COMMAND = "sqlrec starts the training itself"
# The fields that a template may not set, each with the reason
_POD_FIELDS = {
    "hostname": _HOST_NAMES,
    "subdomain": _HOST_NAMES,
    "hostNetwork": "the pods' ports take no credentials, and no policy guards a node's network",
}
_CONTAINER_FIELDS = {"image": "--image sets it"} | dict.fromkeys(
    ("command", "args", "workingDir"), _COMMAND
)
# A template may not set these in the training's container.
_VARIABLES = (PLACE_VARIABLE, "SQLREC_JOB_ID", "JOB_COMPLETION_INDEX", "TF_CONFIG")


def read_template(file: Path) -> Manifest:
    """Reads and checks a YAML or JSON file of a Pod, a PodTemplate, or the metadata and spec alone."""
    yaml = import_extra("yaml", "kubernetes", "Jobs on Kubernetes")
    try:
        document = yaml.safe_load(file.read_bytes())
        document = json.loads(json.dumps(document, default=str))  # It is kept in the job's record.
    except OSError as error:
        raise Error(f"Cannot read --pod-template {file}: {error.strerror}.") from None
    except (yaml.YAMLError, TypeError, ValueError) as error:  # Its text would quote the file.
        mark = getattr(error, "problem_mark", None)
        where = f" See line {mark.line + 1}." if mark else ""
        raise Error(f"--pod-template {file} is not one YAML document.{where}") from None
    try:
        template = _unwrapped(document)
        for fault in _faults(template):
            raise Error(f"--pod-template {file} {fault}.")
    except (AttributeError, KeyError, TypeError):
        raise Error(
            f"--pod-template {file} is not a pod. Give a Pod's metadata and spec, {_EXAMPLE}."
        ) from None
    return template


def merged(ours: Manifest, theirs: Manifest) -> Manifest:
    """Merges two objects recursively. Their values win, and a null of theirs removes a field."""
    both = ours | {key: _merged_field(key, ours.get(key), value) for key, value in theirs.items()}
    return {key: value for key, value in both.items() if value is not None}


def _merged_field(field: str, ours: object, theirs: object) -> object:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return merged(ours, theirs)
    if not (isinstance(ours, list) and isinstance(theirs, list)):
        return theirs
    if field == "containers":
        (our_container,) = ours
        sidecars = [container for container in theirs if not _is_ours(container)]
        return [merged(our_container, next(filter(_is_ours, theirs), {})), *sidecars]
    if key := _KEYS.get(field):
        return list({item[key]: item for item in ours + theirs}.values())
    return ours + [item for item in theirs if item not in ours]


def _is_ours(container: Manifest) -> bool:
    """Whether a template's container means the training's own: it has that name, or none."""
    return container.get("name", CONTAINER) == CONTAINER


def _unwrapped(document: Manifest) -> Manifest:
    """Returns the metadata and spec of a Pod or a PodTemplate."""
    kind = document.pop("kind", "Pod")
    document.pop("apiVersion", None)
    if kind not in ("Pod", "PodTemplate"):
        raise KeyError(kind)
    template = document if kind == "Pod" else document["template"]
    template.setdefault("metadata", {}).pop("name", None)  # A Pod's file must have one.
    template.setdefault("spec", {})
    return template


def _faults(template: Manifest) -> Iterator[str]:
    """Yields what is wrong with a template.

    Kubernetes checks the rest when the job is submitted.
    """
    metadata = template["metadata"]
    spec = template["spec"]
    if unknown := sorted(template.keys() - {"metadata", "spec"}):
        yield f"has {listing(unknown)} at its top. Put it under metadata or spec, {_EXAMPLE}"
    if "namespace" in metadata:
        yield "sets a namespace. Give it with --namespace"
    if labels := [name for name in metadata.get("labels", {}) if name.startswith("sqlrec/")]:
        yield f"sets the label {labels[0]}, by which sqlrec finds its pods. Leave it out"
    if spec.get("restartPolicy", "Never") != "Never":
        yield "sets restartPolicy, and a cluster must start again as a whole. Use train.max_restarts"
    yield from _fixed(spec, _POD_FIELDS)
    containers = spec.get("containers", [])
    if sum(map(_is_ours, containers)) > 1:
        yield f"has two containers that are named {CONTAINER}, or not at all. Name the sidecar"
    for part in (spec, *containers):
        for name in _LISTS & part.keys():
            if not isinstance(part[name], list):
                yield f"must give {name} as a list"
            if name in _KEYS and not all(
                isinstance(item.get(_KEYS[name]), str | int) for item in part[name]
            ):
                yield f"must give each of its {name} a {_KEYS[name]}"
    for container in (*containers, *spec.get("initContainers", [])):
        yield from _container_faults(container)


def _container_faults(container: Manifest) -> Iterator[str]:
    variables = container.get("env", [])
    if _is_ours(container):
        yield from _fixed(container, _CONTAINER_FIELDS)
        names = {variable["name"]: True for variable in variables}
        yield from _fixed(names, dict.fromkeys(_VARIABLES, _COMMAND))
    elif "image" not in container:
        yield f"gives {container['name']} no image. To change the training's, name it {CONTAINER}"
    for variable in variables:
        if variable.get("value") and is_secret(variable["name"], str(variable["value"])):
            yield (
                f"spells out {variable['name']}, which would be kept with the job and shown in its "
                "pods. Put it in the Secret of --secret, or use valueFrom"
            )


def _fixed(part: Manifest, reasons: dict[str, str]) -> Iterator[str]:
    """Yields a fault for each field of `reasons` that this part sets to anything but false."""
    for name, reason in reasons.items():
        if part.get(name, False) is not False:
            yield f"sets {name}, but {reason}. Leave it out"
