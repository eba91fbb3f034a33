"""The CPU time of each way in, for each event, against `send` of ready events: `make bench ARGS=ways_in`.

Every row has the same fixes. A command's start-up, measured with ten of them, is taken off.
"""

import csv
import io
import json
import re
import resource
import statistics
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click
import fastavro
import geopandas
import orjson
import pandas
import psutil

from stream_app.extensions import core_description
from stream_app.web.access import WEBHOOK
from tests.support.instance import Instance, wait_for
from tests.ways_in.support import Foreign

from .stage import count_records, open_stage
from .workload import Workload

READY = "`send`, ready events"
_FEW, _POST = 10, 500
_TYPES = {"id": "string", "timestamp": "string", "lon": "double", "lat": "double", "speed": "double", "heading": "int"}
_TYPES |= {"route": "string", "status": "string"}
_AVRO = {"type": "record", "name": "Fix", "fields": [{"name": name, "type": kind} for name, kind in _TYPES.items()]}

Row = dict[str, object]
# A way takes an instance and the fixes, does any preparation, and returns the CPU seconds of taking them in.
Way = Callable[[Instance, list[Row]], float]


def fixes(count: int) -> list[Row]:
    """One fix for each feature, so that the same rows can be a snapshot."""
    events = {key: orjson.loads(value) for key, value in Workload(count, count).arrivals()}
    return [
        {"id": key, "timestamp": one["observed_at"]}
        | dict(zip(("lon", "lat"), one["geometry"]["coordinates"], strict=True))
        | one["properties"]
        for key, one in events.items()
    ]


def as_event(row: Row) -> Row:
    geometry = {"type": "Point", "coordinates": [row["lon"], row["lat"]]}
    properties = {name: row[name] for name in list(row)[4:]}
    return {"feature_id": row["id"], "observed_at": row["timestamp"], "geometry": geometry, "properties": properties}


def as_feature(row: Row) -> Row:
    event = as_event(row)
    properties = event["properties"] | {"id": row["id"], "time": row["timestamp"]}
    return {"type": "Feature", "geometry": event["geometry"], "properties": properties}


def wide(row: Row) -> Row:
    return row | {f"sensor_{n}": (row["heading"], row["speed"], "ok", None)[n % 4] for n in range(32)}


def nested(row: Row) -> Row:
    location, data = {"lat": row["lat"], "lng": row["lon"]}, as_event(row)["properties"]
    return {"device": {"id": row["id"]}, "time": row["timestamp"], "location": location, "data": data}


def mixed(row: Row) -> Row:
    """256 shapes, as trackers send only the values that have changed."""
    return row | {f"io{n}": n for n in range(8) if row["heading"] >> n & 1}


def local(row: Row) -> Row:
    return row | {"timestamp": datetime.fromisoformat(row["timestamp"]).strftime("%d/%m/%Y %H:%M:%S.%f")}


def write(path: Path, rows: list[Row]) -> None:
    if path.suffix == ".jsonl":
        path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
    elif path.suffix == ".geojson":
        path.write_bytes(orjson.dumps({"type": "FeatureCollection", "features": rows}))
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        table = pandas.DataFrame(rows)
        points = geopandas.points_from_xy(table.pop("lon"), table.pop("lat"))
        frame = geopandas.GeoDataFrame(table, geometry=points, crs=4326)
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_file(path)


def cpu_of(instance: Instance, *arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    instance.cli(*arguments, timeout=1200)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def sending(suffix: str, shape: Callable[[Row], Row] = dict, *flags: str) -> Way:
    def way(instance: Instance, rows: list[Row]) -> float:
        path = instance.folder.parent / f"{shape.__name__}-{len(rows)}{suffix}"
        if not path.exists():
            write(path, list(map(shape, rows)))
        return cpu_of(instance, "send", path, *flags)

    return way


def taking_in(encode: Callable[[Row], bytes], *flags: str) -> Way:
    def way(instance: Instance, rows: list[Row]) -> float:
        topic = Foreign(instance, partitions=4)
        for number, row in enumerate(rows):
            topic.put(encode(row), row["id"], number % 4)
        topic.flush()
        return cpu_of(instance, "intake", topic.name, "--no-follow", *flags)

    return way


def as_avro(row: Row, schema: object = fastavro.parse_schema(_AVRO)) -> bytes:
    fastavro.schemaless_writer(data := io.BytesIO(), schema, row)
    return (1).to_bytes(5) + data.getvalue()


def posting(instance: Instance, rows: list[Row]) -> float:
    server = instance.spawn("serve", "--no-feed")
    port = wait_for(lambda: re.search(r"http://[\d.]+:(\d+)/", server.log.read_text()))[1]
    connection, process = HTTPConnection("127.0.0.1", int(port)), psutil.Process(server.pid)
    before = sum(process.cpu_times()[:2])
    for start in range(0, len(rows), _POST):
        connection.request("POST", WEBHOOK, orjson.dumps(rows[start : start + _POST]))
        with connection.getresponse() as response:
            if (body := response.read()) and response.status != 202:
                raise click.ClickException(body.decode())
    return sum(process.cpu_times()[:2]) - before


@contextmanager
def registry() -> Iterator[str]:
    """Schema Registry's one answer that the Avro topic needs."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": json.dumps(_AVRO)}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def ways(registry_url: str) -> dict[str, tuple[str, Way]]:
    return {
        "ready": (READY, sending(".jsonl", as_event)),
        "csv": ("`send`, CSV", sending(".csv")),
        "intake": ("`intake`, flat JSON", taking_in(orjson.dumps)),
        "webhook": (f"The webhook, flat JSON, {_POST} to a post", posting),
        "snapshot": ("`send --snapshot`, CSV", sending(".csv", dict, "--snapshot")),
        "gpkg": ("`send`, GeoPackage", sending(".gpkg")),
        "parquet": ("`send`, GeoParquet", sending(".parquet")),
        "avro": ("`intake`, Avro", taking_in(as_avro, "--schema-registry", registry_url)),
        "geojson": ("`send`, a FeatureCollection", sending(".geojson", as_feature)),
        "local": ("`send`, CSV with local day-first times", sending(".csv", local, "--timezone", "Europe/Oslo")),
        "wide": ("`send`, CSV of 40 columns", sending(".csv", wide)),
        "nested": ("`send`, nested JSON", sending(".jsonl", nested, "--id-field", "device.id")),
        "mixed": ("`send`, JSON of 256 shapes", sending(".jsonl", mixed)),
    }


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ways(""))))
@click.option("--events", default=500_000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(names: tuple[str, ...], events: int, rounds: int) -> None:
    """Measure the named ways, or all. They take turns, and the medians are compared."""
    rows, costs = fixes(events + _FEW), defaultdict(list)
    with open_stage() as stage, registry() as url:

        def cpu_seconds(way: Way, count: int) -> float:
            with stage.instance() as instance:
                seconds = way(instance, rows[:count])
                if (found := count_records(instance, "events")) != count:
                    raise click.ClickException(f"The log has {found:,} events of {count:,}.")
            return seconds

        chosen = [way for name, way in ways(url).items() if name in (*names, "ready") or not names]
        start_up = {title: cpu_seconds(way, _FEW) for title, way in chosen}
        for title, way in chosen * rounds:
            costs[title].append((cpu_seconds(way, len(rows)) - start_up[title]) / events * 1e6)
            click.echo(f"{title}: {costs[title][-1]:.1f} µs", err=True)
    print(
        f"{events:,} events, {core_description()}\n\n| Way in | CPU µs an event | Against ready events |\n|---|---|---|"
    )
    for title, runs in costs.items():
        median = statistics.median(runs)
        print(f"| {title} | {median:.1f} | {median / statistics.median(costs[READY]):.1f} |")


if __name__ == "__main__":
    main()
