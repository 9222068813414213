"""A module for each verb: its node, parser, check, runner and help."""
