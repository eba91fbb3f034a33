"""Real ships and buses, shuffled and with repeats, against a loop over their sorted fixes that shares no code."""

import gzip
import json
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime
from random import Random

import pytest

from tests.support.instance import cli

FLEETS = {
    "ais-noaa": (("MMSI", "BaseDateTime", "LON", "LAT"), 0.004),
    "bus-capmetro": (("vehicle_id", "timestamp", "longitude", "latitude"), 0.008),
}
FENCES = 150


def fix_of(row, fields):
    feature_id, time, lon, lat = (row[name] for name in fields)
    moment = datetime.fromisoformat(time)
    time = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return str(feature_id), time, float(lon), float(lat)


def star(random, lon, lat, size):
    spokes = [(math.tau * n / 12, size * random.uniform(0.5, 1)) for n in range(12)]
    ring = [[lon + length * math.cos(angle), lat + length * math.sin(angle)] for angle, length in spokes]
    return [*ring, ring[0]]


def fences_on(fixes, size, random):
    """Stars around where the fleet moves, so that many overlap. Every third has a hole."""
    places = defaultdict(set)
    for feature_id, _, lon, lat in fixes:
        places[feature_id].add((round(lon, 3), round(lat, 3)))
    centres = random.sample(sorted(place for track in places.values() if len(track) > 5 for place in track), FENCES)
    return {
        f"f{n:03}": [star(random, *centre, size), *[star(random, *centre, size / 3)[::-1]] * (n % 3 == 0)]
        for n, centre in enumerate(centres)
    }


def is_inside(rings, x, y):
    """A ray to the east crosses the rings an odd number of times."""
    edges = [(*ring[n], *ring[n + 1]) for ring in rings for n in range(len(ring) - 1)]
    return sum((y0 > y) != (y1 > y) and x < x0 + (y - y0) / (y1 - y0) * (x1 - x0) for x0, y0, x1, y1 in edges) % 2 == 1


def expected_crossings(fixes, fences, size):
    found, stays, revisions = defaultdict(list), defaultdict(dict), Counter()
    corners = [(name, *rings[0][0]) for name, rings in fences.items()]
    for feature_id, time, x, y in sorted(fixes):
        revisions[feature_id] += 1
        near = [name for name, lon, lat in corners if abs(lon - x) < 2 * size and abs(lat - y) < 2 * size]
        inside, before = {name for name in near if is_inside(fences[name], x, y)}, stays[feature_id]
        changes = [("exit", name, before[name]) for name in sorted(before.keys() - inside)]
        changes += [("enter", name, time) for name in sorted(inside - before.keys())]
        for change in changes:
            found[feature_id].append((*change, time, [x, y], revisions[feature_id]))
        stays[feature_id] = {name: before.get(name, time) for name in inside}
    return found


@pytest.mark.acceptance
@pytest.mark.parametrize("name", FLEETS)
def test_crossings_are_those_of_a_loop_over_the_sorted_fixes(name, shared, tmp_path):
    (fields, size), random = FLEETS[name], Random(1)
    (path,) = (shared / "data" / name).glob("*.jsonl.gz")
    # Of two different rows with one id and time, a digest would choose. So only one is sent.
    rows = {}
    for line in gzip.decompress(path.read_bytes()).splitlines():
        fix = fix_of(json.loads(line), fields)
        rows[fix[:2]] = fix, line
    fixes, lines = map(list, zip(*rows.values(), strict=True))
    lines += random.choices(lines, k=len(lines) // 5)
    random.shuffle(lines)
    (tmp_path / "fixes.jsonl").write_bytes(b"\n".join(lines))
    fences = fences_on(fixes, size, random)
    layer = [
        {"type": "Feature", "id": fence_id, "geometry": {"type": "Polygon", "coordinates": rings}, "properties": {}}
        for fence_id, rings in fences.items()
    ]
    (tmp_path / "fences.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": layer}))

    mapping = [f"--{role}-field={field}" for role, field in zip(("id", "time", "lon", "lat"), fields, strict=True)]
    files = "fixes.jsonl", "--fences", "fences.geojson", "--crossings", "crossings.jsonl"
    done = cli("run", *files, *mapping, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    found = defaultdict(list)
    for one in map(json.loads, (tmp_path / "crossings.jsonl").read_bytes().splitlines()):
        where = one["observed_at"], one["geometry"]["coordinates"], one["revision"]
        found[one["id"]].append((one["crossing"], one["fence"]["id"], one["entered_at"], *where))
    assert found == expected_crossings(fixes, fences, size)
    kinds = Counter(one[0] for crossings in found.values() for one in crossings)
    print(f"{len(lines):,} lines of {len(fixes):,} fixes: {dict(kinds)}")
    assert kinds["exit"] > 100
