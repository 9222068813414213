"""Every model by its name, and what follows from the type of a stored one."""
