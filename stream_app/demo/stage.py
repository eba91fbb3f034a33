"""The name under which `bench/map.py` imports `DemoInstance`."""

from .processes import DemoInstance as Stage

__all__ = ["Stage"]
