"""The model store: numbered versions of named models, in a folder or an object store."""
