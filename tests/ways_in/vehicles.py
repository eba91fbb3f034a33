"""GTFS-Realtime feeds of vehicle positions. Times are in seconds after `NOON`."""

import pytest

NOON = 1_720_872_000


def vehicle(name, second=None, lon=-71.06, **more):
    fix = {"position": {"latitude": 42.35, "longitude": lon}, "trip": {"route_id": "15"}}
    fix |= {"vehicle": {"id": name}} if name else {}
    return fix | ({} if second is None else {"timestamp": NOON + second}) | more


def gtfs(second, vehicles, **header):
    """`vehicles` is a list, or a dictionary by entity id in which None marks a deleted entity."""
    header = {"gtfs_realtime_version": "2.0"} | ({} if second is None else {"timestamp": NOON + second}) | header
    message = pytest.importorskip("google.transit.gtfs_realtime_pb2").FeedMessage(header=header)
    for name, one in vehicles.items() if isinstance(vehicles, dict) else enumerate(vehicles):
        message.entity.add(id=str(name), **({"is_deleted": True} if one is None else {"vehicle": one}))
    message.entity.add(id="alert", alert={"effect": "DETOUR"})
    return message.SerializeToString()
