"""Puts the exit code of a training pod into words, for the messages of Kubernetes and PAI alike."""

from sqlrec_runtime.spec.cluster import PEER_LOST, STORE_LOST

_SHOWN_CHARACTERS = 300  # How much of a pod's last message is quoted


def ending_text(title: str, code: int, last_message: str) -> str:
    """Returns a clause such as 'The worker 1 lost a peer'. `title` names the pod."""
    if code == PEER_LOST:
        return f"{title} lost a peer"
    words = f" ({last_message[:_SHOWN_CHARACTERS]})" if last_message else ""
    if code == STORE_LOST:
        return f"{title} lost the store{words}"
    return f"{title} ended with code {code}{words}"
