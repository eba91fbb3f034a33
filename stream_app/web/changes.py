"""What a browser must draw in its box, or change there since it last asked, for `/map/changes`."""

import re
from collections.abc import Iterable

from msgspec import Raw, Struct, json

from ..ways_out.revision import Revision
from ..ways_out.view.box import Box
from ..ways_out.view.stored import StoredView
from ..ways_out.view.thinning import numbers_in
from .paging import ANSWER_BYTES

# The database's epoch, the last change that the browser has, and whether it has a sample.
_CURSOR = re.compile(r"(\w+)-([0-9]{1,18})(-thinned)?")

_Row = tuple[str, Raw, Raw | None] | tuple[str]


class Changes(Struct):
    cursor: str
    fresh: bool  # The browser must drop whatever is not among the changes.
    thinned: bool
    count: int  # Of all the features.
    changes: list[_Row]  # An id with its geometry and one property's value, or an id alone that is to be dropped.


class _Drawn(Struct):
    geometry: Raw
    properties: dict[str, Raw] | None


_decode = json.Decoder(_Drawn).decode


def changes_since(view: StoredView, cursor: str, box: Box, limit: int, name: str | None) -> Changes:
    # The number is taken before the features are read, so a change may be sent twice, but none is missed.
    database, given = view.database, _CURSOR.fullmatch(cursor)
    now = f"{database.epoch}-{database.last_change}"
    changed = database.changed_since(int(given[2])) if given and given[1] == database.epoch else None
    was_thinned = bool(given and given[3])
    with view.reading() as queries:
        if changed is not None and not changed:
            return Changes(cursor, False, was_thinned, queries.count, [])
        if changed and not was_thinned and max(len(changed), queries.count_in(box, limit + 1)) <= limit:
            rows, is_cut = _rows(queries.with_ids(changed, box), name)
            if not is_cut:
                rows += [(feature_id,) for feature_id in changed.difference(row[0] for row in rows)]
                return Changes(now, False, False, queries.count, rows)
        numbers, is_thinned = numbers_in(queries, box, limit)
        rows, is_cut = _rows(queries.with_numbers(numbers), name)
        return Changes(now + "-thinned" * (is_thinned or is_cut), True, is_thinned or is_cut, queries.count, rows)


def _rows(features: Iterable[Revision], name: str | None) -> tuple[list[_Row], bool]:
    """Those that fit in an answer, and whether any did not."""
    rows: list[_Row] = []
    size = 0
    for feature in features:
        if size > ANSWER_BYTES:
            return rows, True
        drawn = _decode(feature.json)
        value = None if name is None else (drawn.properties or {}).get(name)
        # A `Raw` that is not copied keeps the whole feature in memory.
        rows.append((feature.id, drawn.geometry.copy(), None if value is None else value.copy()))
        size += len(drawn.geometry) + len(value or b"")
    return rows, False
