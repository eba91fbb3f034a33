import json
from collections import Counter


def living(records):
    """The last revision of each result that is not withdrawn, without its number and its cause.

    Raises unless each result's revisions rise by one from 1, and each differs from the one before.
    """
    numbers, found = Counter(), {}
    for record in records:
        record = dict(record if isinstance(record, dict) else json.loads(record.json))
        numbers[record["id"]] += 1
        assert record.pop("revision") == numbers[record["id"]], f"a gap or a repeat before {record}"
        record.pop("cause", None)
        before = found.pop(record["id"], None)
        assert record != before and (before is not None or "op" not in record), f"{record} changes nothing"
        if "op" not in record:
            found[record["id"]] = record
    return found


def one_pass(answer):
    return {one.id: json.loads(one.json) for one in answer}


def properties(results):
    return {result_id: one["properties"] for result_id, one in results.items()}
