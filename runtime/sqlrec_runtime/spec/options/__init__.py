"""The options that statements take: how they are declared, checked and searched."""
