"""Short ways to write events."""


def point(x, y=0):
    return {"type": "Point", "coordinates": [x, y]}


def box(west, south, east, north):
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {"type": "Polygon", "coordinates": [ring]}


def event(feature_id, observed_at, properties=None, geometry=None, **members):
    return {
        "feature_id": feature_id,
        "observed_at": observed_at,
        "geometry": geometry,
        "properties": properties or {},
    } | members


def fence(fence_id, geometry, **properties):
    """With no geometry, its removal."""
    if geometry is None:
        return {"fence": fence_id, "op": "delete"}
    return {"fence": fence_id, "geometry": geometry, "properties": properties}
