import pytest

from stream_app.operate.verify.comparison import Difference, StateRecord, compare


def message(text):
    """ "a1" is revision 1 of a, and "a-" its tombstone."""
    return text[0].encode(), None if text[1] == "-" else text.encode(), None


def outcome(published, replayed, *, old=True, committed=99):
    """`published` has one word for each offset, with "." for a gap."""
    records = [StateRecord(at, message(text), old) for at, text in enumerate(published.split()) if text != "."]
    expected = ((message(text), index < committed) for index, text in enumerate(replayed.split()))
    try:
        found = compare(records, expected, 0)
    except Difference as difference:
        return str(difference).splitlines()[0]
    return found.equal, found.compacted, list(found.unexplained)


@pytest.mark.parametrize(
    ("published", "replayed", "expected"),
    [
        ("a1 b1 . a2", "a1 b1 a2", (3, 0, [])),
        (". b1 a2", "a1 b1 a2", (2, 1, [])),
        (". . b1", "a1 a- b1", (1, 2, [])),
        ("a1 . a2", "a1 b1 a2", (2, 1, [b"b"])),
        ("a1", "a1 a2", (1, 1, [b"a"])),
        ("", "a1", (0, 1, [b"a"])),
        ("b1 a2", "a1 b1 a2", "offset 0 differs"),
        ("a1 a1", "a1", "offset 1 is not in the replay"),
        ("a1 a9 a3", "a1 a2 a3", "offset 1 differs"),
        (". . b1 a1", "a1 b1", "offset 3 is not in the replay"),
    ],
)
def test_only_compaction_explains_a_difference(published, replayed, expected):
    assert outcome(published, replayed) == expected


def test_nothing_may_be_missing_after_a_record_that_is_too_young_to_compact():
    assert outcome("a1 . a3", "a1 a2 a3", old=False) == "offset 2 differs"
    assert outcome("a1", "a1 a-", old=False) == "a revision is missing at the end"


def test_what_is_not_known_to_be_committed_may_be_there_or_not():
    assert outcome("a1 a2", "a1 a2 a3", committed=1) == (2, 0, [])
