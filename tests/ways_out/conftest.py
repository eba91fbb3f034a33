import pytest

from tests.ways_out.support import State


@pytest.fixture
def state(instance):
    return State(instance)
