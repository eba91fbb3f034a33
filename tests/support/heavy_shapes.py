"""Large geometries: some like real ones, and some that are hard on GEOS. Each is made from a size and a fixed seed."""

import numpy as np
import shapely

from tests.support.events import box


def geometry(kind, coordinates):
    return {"type": kind, "coordinates": coordinates}


def collection(members):
    return {"type": "GeometryCollection", "geometries": list(members)}


def closed(positions, decimals=6):
    ring = np.round(np.array(positions, float), decimals).tolist()
    return [*ring, list(ring[0])]


def circle(count, radius=1.0, x=0.0, y=0.0):
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack((x + radius * np.cos(angles), y + radius * np.sin(angles)))


def shore(count, radius=5.0, x=20.0, y=40.0, seed=0):
    """A fractal ring of about the roughness of Britain's coast. Each round gives every edge a cape or a bay."""
    random, ring = np.random.default_rng(seed), circle(5, radius, x, y)
    while len(ring) < count:
        along = np.roll(ring, -1, axis=0) - ring
        depth = random.choice((-1, 1), (len(ring), 1)) * random.uniform(0.15, 0.25, (len(ring), 1))
        bends = ring + along / 3, ring + along / 2 + along[:, ::-1] * (1, -1) * depth, ring + along * 2 / 3
        edges = min(len(ring), (count - len(ring) + 2) // 3)
        ring = np.concatenate((np.stack((ring, *bends), axis=1)[:edges].reshape(-1, 2), ring[edges:]))
    return ring


def coastline(count):
    """A mainland with half of the positions, and islands and lakes of 40 positions each."""
    mainland = shore(count // 2)
    land, side = shapely.Polygon(mainland), int((count / 80) ** 0.5)
    coast, radius = land.exterior, 3 / side
    shapely.prepare([land, coast])
    lakes, islands = [], []
    for number in range(side * side):
        x, y = 14 + 12 * (number % side) / side, 34 + 12 * (number // side) / side
        if not coast.dwithin(shapely.Point(x, y), 1.5 * radius):
            (lakes if shapely.contains_xy(land, x, y) else islands).append(closed(shore(40, radius, x, y, number)))
    return geometry("MultiPolygon", [[closed(mainland), *lakes], *([island] for island in islands)])


def twisted(shape):
    """Polygons with two positions of the first ring swapped, so that it crosses itself."""
    ring = shape["coordinates"][0][0]
    ring[10], ring[30] = ring[30], ring[10]
    return shape


def moved(shape, east):
    """Polygons shifted east, with longitudes wrapped at the antimeridian."""
    rings = shape["coordinates"]
    return geometry(
        "MultiPolygon",
        [[[[round((x + east + 180) % 360 - 180, 6), y] for x, y in ring] for ring in each] for each in rings],
    )


def burn_scar(side):
    """A fire as a satellite sees it: pixels, with unburnt patches, spot fires and corners that touch."""
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:side, :side] / side - 0.5
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.rfftfreq(side), indexing="ij")) + 4 / side
    noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=(side, side))) / frequency**1.2, (side, side))
    is_burnt = noise / noise.std() > 9 * np.hypot(rows, columns) - 3.5
    row, column = np.nonzero(np.diff(is_burnt, prepend=False, append=False))
    scar = shapely.union_all(shapely.box(column[::2], row[::2], column[1::2], row[::2] + 1)).simplify(0)
    return shapely.transform(scar, lambda xy: (xy * 0.00027 + (150, -35)).round(5)).__geo_interface__


def parked_track(count):
    """The jitter of a vehicle that stands still: nearly every edge crosses a good share of the others."""
    return geometry("LineString", np.random.default_rng(0).normal((13.4, 52.5), 5e-5, (count, 2)).round(7).tolist())


def comb(count, x=0.0):
    """A valid polygon in which the box of each edge overlaps that of every other."""
    teeth = [(x + n * 1e-5 + offset, offset) for n in range(count // 2) for offset in (0, 10)]
    return geometry("Polygon", [closed([*teeth, (x + 20, 10), (x + 20, -1), (x, -1)])])


def spiral(count):
    """A valid polygon of nested corners. No two edges are close, but the boxes of the corners all overlap."""
    turns = count // 6
    corners = [
        position
        for n in range(0, 2 * turns, 2)
        for position in ((-n, n + 1), (-n, -n), (n + 1, -n), (n + 2, -n - 1), (-n - 1, -n - 1), (-n - 1, n + 2))
    ]
    return geometry(
        "MultiPolygon", [[closed(np.array(corners[at : at + 6]) * 1e-4)] for at in range(0, len(corners), 6)]
    )


def squares(count, side=0.5, columns=None):
    """Rings on a grid whose cells are 0.001 degrees wide. They overlap if their side is more than one cell."""
    columns = columns or int(count**0.5) + 1
    corners = np.array([(0, 0), (side, 0), (side, side), (0, side)])
    return [closed((corners + np.array((n % columns, n // columns))) / 1000) for n in range(count)]


def parts(count, **grid):
    return geometry("MultiPolygon", [[ring] for ring in squares(count, **grid)])


def holes(count, shell_positions=4):
    return geometry("Polygon", [closed(circle(shell_positions, 5)), *squares(count)])


def holes_in_a_bay(count):
    """Many small holes within the bounds of one long one, and outside it."""
    arc = circle(count * 5, 2)[: count * 4]
    return geometry("Polygon", [closed(circle(4, 9)), closed([*arc, *(arc[::-1] * 1.1)]), *squares(count)])


def nested_rings(count):
    """Islands in lakes in islands."""
    rings = [box(-n / 2000, -n / 2000, n / 2000, n / 2000)["coordinates"][0] for n in range(count, 0, -1)]
    return geometry("MultiPolygon", [rings[at : at + 2] for at in range(0, count, 2)])


def to_and_fro(count):
    """A line that runs over itself, and turns at a new place each time."""
    return geometry("LineString", [[(-1) ** n * (1 + n) / count, 0] for n in range(count)])


def scattered_points(count):
    return geometry("MultiPoint", np.random.default_rng(0).uniform(0, 9, (count, 2)).round(3).tolist())
