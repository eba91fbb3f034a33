"""Records that are arrays, whose fields go by their indexes."""

import pytest

from tests.support.events import event, point
from tests.ways_in.support import admit, read

BY_INDEX = {"id_field": "1", "time_field": "0", "lon_field": "3", "lat_field": "2"}
ROWS = "[1740906000, 81, 59.3, 18.1, null]", '[1740906000, 82, 59.4, 18.2, "moored"]'
EVENTS = [
    event(81, "2025-03-02T09:00:00Z", {"4": None}, point(18.1, 59.3)),
    event(82, "2025-03-02T09:00:00Z", {"4": "moored"}, point(18.2, 59.4)),
]


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("boats.json", '{{"boats": [{}, {}]}}', {"records_field": "boats"}),
        ("boats.json", "[{}, {}]", {}),
        ("boats.jsonl", "{}\n{}\n", {}),
    ],
)
def test_in_a_document_an_array_or_lines(tmp_path, name, text, settings):
    (tmp_path / name).write_text(text.format(*ROWS))
    assert read(tmp_path / name, **BY_INDEX, **settings) == (EVENTS, [])


def test_a_message_may_be_one_or_several():
    assert admit(ROWS[0], **BY_INDEX) + admit(f"[{ROWS[0]}, {ROWS[1]}]", **BY_INDEX) == EVENTS[:1] + EVENTS


def test_without_indexes_the_message_says_to_use_them_and_a_short_row_is_refused():
    assert "--id-field 0" in admit(f'{{"boats": [{ROWS[0]}]}}', records_field="boats")[0].message
    assert admit("[1740906000, 81]", **BY_INDEX)[0].reason == "bad_geometry"
