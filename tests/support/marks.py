import pytest


def only_in_acceptance(*values):
    """A further case of a slow test. CI has time for the first cases only, and `make acceptance` runs this one."""
    return pytest.param(*values, marks=pytest.mark.acceptance)
