import bz2
import gzip
import json
import subprocess
import sys

import pytest
import shapely

from stream_app.errors import StreamAppError, UsageError
from tests.support.events import event, point
from tests.support.instance import COMMAND
from tests.ways_in.support import lines, read

EVENTS = [
    event(
        "007", "2024-07-13T12:00:00Z", {"name": "Café", "zip": "01234", "depth": 1234.5, "open": True}, point(1.5, 2.25)
    ),
    event("12", "2024-07-14T12:00:00Z", {"name": "Mill", "zip": "90210", "depth": None, "open": False}, point(-3.5, 4)),
]
CSV = """id,timestamp,lon,lat,name,zip,depth,open
007,2024-07-13T12:00:00Z,1.5,2.25,Café,01234,1234.5,true
12,2024-07-14T12:00:00Z,-3.5,4,Mill,90210,,false
"""
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
FEATURES = [{"type": "Feature", "id": one["feature_id"]} | one | {"feature_id": None} for one in EVENTS]
COLLECTION = {"type": "FeatureCollection", "features": FEATURES}
SAVED = {
    "clean.csv": CSV,
    "no-extension": CSV,
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "tabs.tsv": CSV.replace(",", "\t"),
    "pipes.txt": CSV.replace(",", "|"),
    "european.csv": "sep=;\n" + EUROPEAN.replace("1234,5", "1.234,5"),
    "grouped.csv": CSV.replace("1234.5", '"1,234.5"'),
    "title.csv": "Survey, July\nid,,,,,,,\n\n" + CSV,
    "blank-rows.csv": CSV.replace("\n", "\n\n,,,,,,,\n"),
    "padded.csv": CSV.replace("Café", '"Café"').replace(",", " , "),
    "trailing-delimiter.csv": CSV.replace("\n", ",\n"),
    "spreadsheet.csv": CSV.replace("true", "TRUE").replace(",,", ",#N/A,").replace("2024-07-13T", "13/07/2024 "),
    "joined.csv": CSV.replace("\n12", "\n# more\n\ufeff" + CSV.split("\n")[0] + "\n12"),
    "formulas.csv": CSV.replace("007", '="007"').replace("01234", '"=""01234"""'),
    "clean.jsonl": lines(*EVENTS),
    "bom-crlf.jsonl": "\ufeff\r\n" + lines(*EVENTS).replace("\n", "\r\n\r\n").rstrip(),
    "sequence.geojsons": "".join("\x1e" + lines(one) for one in FEATURES),
    "one-line.geojson": json.dumps(COLLECTION),
    "indented.geojson": "\ufeff" + json.dumps(COLLECTION, indent=2, sort_keys=True),
    "indented": json.dumps(COLLECTION, indent=2),
    "array.json": json.dumps(EVENTS, indent=1),
    "indented.jsonl": "\n".join(json.dumps(one, indent=1) for one in EVENTS),
}


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_events(tmp_path, name):
    assert read(saved(tmp_path, name, SAVED[name])) == (EVENTS, [])
    assert read(saved(tmp_path, name + ".gz", gzip.compress(SAVED[name].encode()))) == (EVENTS, [])


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl"])
def test_another_encoding_is_named_and_not_guessed(tmp_path, name):
    file = saved(tmp_path, name, SAVED[name].encode("utf-16"))
    with pytest.raises(StreamAppError, match="set --encoding"):
        read(file)
    assert read(file, encoding="utf-16") == (EVENTS, [])


def test_a_bad_row_has_its_line_and_spoils_no_other(tmp_path):
    rows = (
        b'id,time,note\n1,1,"two\nlines"\n2,1,"open\n3,1,x\n4,1,a,b\n5,1,caf\xe9\n6,1,' + b"x" * 5000 + b'\n7,1,"y"\n'
    )
    events, dead_letters = read(saved(tmp_path, "in.csv", rows), max_record_size=2000, time_format="epoch")
    assert [(one["feature_id"], one["properties"]["note"]) for one in events] == [
        ("1", "two\nlines"),
        ("3", "x"),
        ("7", "y"),
    ]
    assert [(one["line"], one["reason"]) for one in dead_letters] == [
        (4, "bad_row"),
        (6, "bad_row"),
        (7, "bad_row"),
        (8, "too_large"),
    ]
    assert dead_letters[0]["value"] == '2,1,"open'


def test_a_number_that_reads_two_ways_names_the_setting(tmp_path):
    file = saved(tmp_path, "in.csv", 'id,time,n\n1,2024-07-13,"1,234"\n')
    with pytest.raises(UsageError, match=r"in\.csv:2: .* could be 1234 or 1\.234: set --decimal-mark"):
        read(file)
    assert read(file, decimal_mark=".")[0][0]["properties"] == {"n": 1234}
    assert read(file, decimal_mark=",")[0][0]["properties"] == {"n": 1.234}


def test_codes_stay_text(tmp_path):
    file = saved(tmp_path, "in.csv", "id,time,a,b,c,d\n1.10,2024-07-13,12E3,+441632960961,89440000000000000001,15\n")
    (one,), _ = read(file, text_fields="d")
    assert one["feature_id"] == "1.10"
    assert one["properties"] == {"a": "12E3", "b": "+441632960961", "c": "89440000000000000001", "d": "15"}


def test_ids_that_a_data_frame_or_a_spreadsheet_made_numbers_of(tmp_path):
    def ids(*cells):
        events, dead_letters = read(
            saved(tmp_path, "in.csv", "id,time\n" + "".join(f"{cell},2024-07-13\n" for cell in cells))
        )
        return [one["feature_id"] for one in events] + [dead_letter["reason"] for dead_letter in dead_letters]

    assert ids("1.0", "20.0") == ["1", "20"]
    assert ids("1.0", "1.1") == ["1.0", "1.1"]
    assert ids("7", "1.23457E+11") == ["7", "bad_id"]


def test_what_is_not_json_is_named(tmp_path):
    _, dead_letters = read(saved(tmp_path, "in.jsonl", lines("// by hand", event("a", 1, {"v": float("nan")}))))
    assert [dead_letter["message"] for dead_letter in dead_letters] == [
        "The record is not JSON (it starts with '// by hand'): send one UTF-8 JSON object.",
        "The record is not JSON (it has NaN): write null in its place.",
    ]


def test_a_stray_word_changes_only_its_own_cell(tmp_path):
    file = saved(tmp_path, "in.csv", "id,time,n,house,land\n1,1,1.5,12,NA\n2,1,#DIV/0!,12A,NA\n3,1,2,14,NA\n")
    assert [list(one["properties"].values()) for one in read(file, time_format="epoch")[0]] == [
        [1.5, "12", "NA"],
        ["#DIV/0!", "12A", "NA"],
        [2, "14", "NA"],
    ]


def test_a_table_that_ends_in_the_middle_of_a_row_does_not_erase_a_position(tmp_path):
    events, dead_letters = read(saved(tmp_path, "in.csv", CSV[: CSV.rindex(":00:00Z")]))
    assert (events, [one["line"] for one in dead_letters]) == (EVENTS[:1], [3])


def test_a_table_carries_deletes_and_punctuations(tmp_path):
    file = saved(tmp_path, "in.csv", "id,time,op,punctuation\na,1,,\n,,,1\na,2,delete,\n")
    assert read(file, time_format="epoch")[0] == [
        event("a", "1970-01-01T00:00:01Z"),
        {"punctuation": "1970-01-01T00:00:01Z"},
        {"feature_id": "a", "observed_at": "1970-01-01T00:00:02Z", "op": "delete"},
    ]


def test_a_collection_past_the_size_limit_is_streamed_with_its_crs_and_long_integers(tmp_path):
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    features = [event(n, 1, {"sim": 2**70}, point(1000.5, n)) for n in range(100)] + [{"id": "timeless"}]
    file = saved(
        tmp_path,
        "in",
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
        .replace('{"feature_id', '\n{"feature_id')
        .replace('{"id', '\n{"id'),
    )
    events, dead_letters = read(file, max_record_size=1024)
    assert events == [one | {"observed_at": "1970-01-01T00:00:01Z", "crs_epsg": 3857} for one in features[:-1]]
    assert [(one["line"], one["reason"]) for one in dead_letters] == [(102, "missing_time")]


def test_lines_are_counted_across_reads_and_past_an_overlong_one(tmp_path):
    text = lines(*(event(n, 1) for n in range(5000)), event("long", 1, {"x": "x" * 500_000}), "{", event("z", 1))
    events, dead_letters = read(saved(tmp_path, "in.jsonl", text.replace("\n", "\r\n")), max_record_size=1024)
    assert len(events) == 5001
    assert [(one["line"], one["reason"]) for one in dead_letters] == [(5001, "too_large"), (5002, "bad_json")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.geojson", json.dumps(COLLECTION, indent=1)[:-30], "is not JSON at line 39 "),
        ("deep.json", "[\n" + "[" * 3_000_000, "nests"),
        ("cut.jsonl.gz", gzip.compress(lines(*EVENTS).encode())[:-10], "damaged gzip"),
        ("twice.csv", "id,time,a,a\n1,1,1,2\n", "2 columns called 'a'"),
        ("headless.csv", "a,2024-07-13,1.5,2.5\n", "no row under its header"),
        ("book.xlsx", b"PK\x03\x04...", "damaged gzip or zip"),
        ("book.xls", b"\xd0\xcf\x11\xe0...", "save it as .xlsx"),
        ("in.csv.bz2", bz2.compress(CSV.encode()), "not with gzip"),
        ("in.gml", '<?xml version="1.0"?>\n<FeatureCollection/>', "not GPX or KML"),
        ("spaces.txt", "id time\na 1\n", "neither JSON nor a table"),
        ("fake.gpkg", "text", "cannot be read as a GeoPackage"),
    ],
    ids=lambda value: value if len(value) < 14 else "",
)
def test_a_damaged_file_gets_its_cause(tmp_path, name, content, cause):
    with pytest.raises(StreamAppError, match=cause):
        read(saved(tmp_path, name, content))


@pytest.mark.acceptance
@pytest.mark.timeout(1200)
def test_a_collection_of_1_gb_is_sent_in_300_mb(instance):
    instance.create_topics()
    feature = json.dumps(event("f%d", 1, {"note": "x" * 3000}, shapely.Point(1, 2).buffer(1, 4).__geo_interface__))
    count, file = 10**9 // len(feature) + 1, instance.folder / "big.geojson"
    with file.open("w") as output:
        output.write('{"type":"FeatureCollection","features":[' + feature % 0)
        output.writelines("," + feature % n for n in range(1, count))
        output.write("]}")
    # From a small parent, since a child's peak starts at the size of the process that it was forked from.
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    settings = ["--brokers", instance.config["brokers"], "--name", instance.config["name"]]
    done = subprocess.run(
        [sys.executable, "-c", measure, *COMMAND, "send", file, *settings], capture_output=True, text=True
    )
    file.unlink()
    peak = int(done.stdout) * (1 if sys.platform == "darwin" else 1024)
    print(f"peak {peak / 1e6:.0f} MB")
    assert done.stderr == f"Sent {count:,} events.\n"
    assert peak < 300e6
