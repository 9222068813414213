"""Assigns a user to the control or the treatment arm of an A/B experiment.

The arm follows from a hash, with no stored state, so every server gives the same answer.
"""

from hashlib import sha256

CONTROL = "control"
TREATMENT = "treatment"

_HEX_DIGITS = 13  # How many digits of the hash are used. A float holds these 52 bits exactly.


def arm_of(experiment: str, user: str, share: float) -> str:
    """Returns CONTROL or TREATMENT for this user in the experiment of this name.

    `user` is the id as the live store spells it. `share` is the treatment's share of the users.
    """
    digest = sha256(f"{experiment}:{user}".encode()).hexdigest()
    position = int(digest[:_HEX_DIGITS], 16) / 16**_HEX_DIGITS
    return TREATMENT if position < share else CONTROL
