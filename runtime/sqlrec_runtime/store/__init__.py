"""Models by name and version, over a folder or an object store."""
