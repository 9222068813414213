"""Names and paths for a job that trains in pods. Every command loads this, so it imports little."""

import re

from sqlrec_runtime.errors import Error


def option_prefix(role: str) -> str:
    """Returns the `worker` of train.worker_cpu for a role. The chief has no options of its own."""
    return "worker" if role == "chief" else role


def name_prefix(job: str) -> str:
    """Returns how the names of all of a job's clusters begin."""
    return f"sqlrec-{job}-"


def place_of(models: str, job: str) -> str:
    """Returns the prefix in the model store that a job shares with its pods.

    Each statement has a folder under it. No model's name starts with a dot, so none can clash.
    """
    return f"{models.rstrip('/')}/.jobs/{job}"


def check_image(image: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", image):
        raise Error(f"--image {image!r} is not the name of an image. Write it as REPOSITORY:TAG.")
