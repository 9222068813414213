"""Which arm a user is in. It needs no stored state, so every server gives the same answer."""

from hashlib import sha256

CONTROL = "control"
TREATMENT = "treatment"

_HEX_DIGITS = 13  # A float holds this many exactly.


def arm_of(experiment: str, user: str, share: float) -> str:
    """`user` is the id as the live store spells it, and `share` is the treatment's."""
    digest = sha256(f"{experiment}:{user}".encode()).hexdigest()
    position = int(digest[:_HEX_DIGITS], 16) / 16**_HEX_DIGITS
    return TREATMENT if position < share else CONTROL
