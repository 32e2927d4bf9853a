import pytest

from reach.local.stack import Stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("protocols")) as stack:
        yield stack
