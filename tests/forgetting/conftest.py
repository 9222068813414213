import pytest

from stores.conftest import blobs, location, no_real_store, oss, s3, server, store  # noqa: F401


@pytest.fixture
def kind():
    """The kind of store. A test that needs a bucket has this as a parameter."""
    return "folder"
