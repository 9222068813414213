"""Rules about a cluster's processes (its members) that the local and the pod launchers share."""

from sqlrec_runtime.spec.cluster import Shape

Task = tuple[str, int]  # A member's role, and its index among the members with that role

MAX_REPLACEMENTS = 20  # How often single members may be replaced without restarting the cluster


def is_dispensable(role: str, shape: Shape) -> bool:
    """Whether training can go on while a member with this role is replaced."""
    return role == "evaluator" or (role == "worker" and shape.servers > 0)


def title_of(task: Task) -> str:
    """Returns the member's name as the start of a sentence, such as 'The worker 2'."""
    role, index = task
    return {"ps": f"The server {index}", "worker": f"The worker {index}"}.get(role, f"The {role}")
