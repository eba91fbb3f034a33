"""An invented archipelago: its islands, a harbour, and the routes between them."""

import cmath
import math
import random
from functools import cache
from itertools import combinations, pairwise

# Places are complex numbers, in degrees of latitude from the centre. At 60° N a degree of longitude is half as long.
_CENTRE = (3.0, 60.0)
_ISLANDS = {  # The place and the radius of each.
    "alder": (-0.21 + 0.12j, 0.040),
    "birch": (-0.03 + 0.16j, 0.026),
    "cedar": (0.18 + 0.14j, 0.046),
    "elm": (-0.11 - 0.01j, 0.020),
    "hazel": (0.06 + 0.01j, 0.032),
    "larch": (0.23 - 0.06j, 0.022),
    "maple": (-0.21 - 0.13j, 0.034),
    "oak": (-0.01 - 0.15j, 0.044),
    "rowan": (0.16 - 0.18j, 0.016),
}
_ROUTES = [(one, other) for one, other in combinations(_ISLANDS.values(), 2) if abs(one[0] - other[0]) < 0.22]
_SHORE_POINTS = 120
_HARBOUR_RADIUS = 0.06


def position(number: int, seconds: float) -> list[float]:
    """Where a ferry is. Each sails a narrow ellipse between two islands, at its own speed."""
    (start, start_radius), (end, end_radius) = _ROUTES[number % len(_ROUTES)]
    heading = (end - start) / abs(end - start)
    start, end = start + heading * start_radius * 1.25, end - heading * end_radius * 1.25
    angle = number * 2.4 + (0.025 + number % 7 / 400) * seconds
    width = 0.004 + number % 11 / 600
    return _coordinates(
        (start + end) / 2 + (end - start) / 2 * math.cos(angle) + heading * 1j * width * math.sin(angle)
    )


def shores() -> dict[str, list[list[float]]]:
    """Each island's ring, by its name."""
    rings = {}
    for name, (place, radius) in _ISLANDS.items():
        generator = random.Random(name)
        waves = [(count, generator.uniform(0.1, 0.4) / count, generator.uniform(0, math.tau)) for count in range(2, 19)]
        angles = [math.tau * step / _SHORE_POINTS for step in (*range(_SHORE_POINTS), 0)]
        scales = [1 + sum(size * math.sin(count * angle + shift) for count, size, shift in waves) for angle in angles]
        rings[name] = [
            _coordinates(place + radius * scale * complex(math.cos(angle), math.sin(angle)))
            for angle, scale in zip(angles, scales, strict=True)
        ]
    return rings


@cache
def harbour() -> list[list[float]]:
    """The fence around the island Hazel. Its ring is convex and anticlockwise, as `is_in_harbour` needs."""
    corners = [cmath.rect(_HARBOUR_RADIUS, math.tau * step / 8) for step in (*range(8), 0)]
    return [_coordinates(_ISLANDS["hazel"][0] + corner) for corner in corners]


def is_in_harbour(x: float, y: float) -> bool:
    """Whether the point is left of every edge. The demo's check must share no code with the fences under test."""
    return all((x1 - x0) * (y - y0) >= (y1 - y0) * (x - x0) for (x0, y0), (x1, y1) in pairwise(harbour()))


def _coordinates(place: complex) -> list[float]:
    return [round(_CENTRE[0] + 2 * place.real, 5), round(_CENTRE[1] + place.imag, 5)]
