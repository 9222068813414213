"""The step, the loop around it, and what feeds and watches them."""
