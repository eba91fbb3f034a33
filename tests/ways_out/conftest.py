import pytest

from tests.ways_out.postgis import ABSENT, LocalPostgis, find_programs
from tests.ways_out.support import State


@pytest.fixture
def state(instance):
    return State(instance)


@pytest.fixture(scope="package")
def postgis():
    programs = find_programs()
    if programs is None:
        pytest.skip(ABSENT)
    with LocalPostgis(programs) as server:
        yield server


@pytest.fixture
def database(postgis):
    return postgis.new_database()
