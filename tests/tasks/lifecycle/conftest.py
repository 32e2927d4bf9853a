import pytest

from reach.testing import Stack
from tests.tasks.lifecycle.rig import Rig


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        yield Rig(stack)


@pytest.fixture
def rig(shared_rig):
    shared_rig.reset()
    return shared_rig
