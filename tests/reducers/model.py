"""One pass over the final timeline, by plain loops. It uses none of the product, and whole seconds only."""

import json
from zlib import crc32

from tests.support.model import final_state, iso

NS = 10**9


def timeline(events):
    """Each distinct time with the feature's state then, which is None if it is deleted."""
    times = sorted({one["observed_at"] for one in events})
    states = (final_state([one for one in events if one["observed_at"] <= time]) for time in times)
    return [(time, next(iter(state.values()), None)) for time, state in zip(times, states, strict=True)]


def journal(entries, silence_s):
    """The results by key, long after the last entry."""
    results, digest = {}, 0
    for count, (time, state) in enumerate(entries, 1):
        content = [time, state is None, state and state["geometry"], state["properties"] if state else {}]
        digest = crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode(), digest)
        results.pop(f"part {time // 100}", None)
        if state is not None:
            results[f"part {time // 100}"] = {"digest": digest, "count": count}
        if count == len(entries) or entries[count][0] > time + silence_s:
            results[f"silent%2F{time + silence_s}"] = {"count": count}
    return results


def fence_at(changes, time):
    """`changes` has one fence's records, each with `set_at`. Returns the one that counts at this time."""
    found, last = None, None
    for change in changes:
        content = {name: value for name, value in change.items() if name != "set_at"}
        if content == last or (last is None and "op" in change):
            continue
        last = content
        if time >= change["set_at"]:
            found = None
        if "op" not in change and change.get("valid_from", change["set_at"]) <= time < change.get("valid_until", 2**62):
            found = change
    return found


def _contains(fence, geometry):
    xs = [x for x, _ in fence["geometry"]["coordinates"][0]]
    return min(xs) <= geometry["coordinates"][0] <= max(xs)


def _keeps(fence, state):
    """Whether a feature that was inside still is. The only condition known here is `load=N`."""
    if (
        fence is None
        or state is None
        or any(f"load={state['properties'].get('load')}" != one for one in fence.get("when", ()))
    ):
        return False
    return state["geometry"] is None or _contains(fence, state["geometry"])


def stays(entries, changes, max_gap_s):
    """The stays in one fence, as (entered, exited or None, seconds)."""
    found, entered, last_fix, last_time, position = [], None, None, None, None
    for time, state in entries:
        if entered is not None:
            between = {second: fence_at(changes, second) for second in range(last_time, time + 1)}
            if _keeps(between[last_time], state):
                exited = next((second for second, fence in between.items() if not _keeps(fence, state)), None)
            elif time - last_fix > max_gap_s:
                exited = last_fix
            else:
                exited = next((second for second, fence in between.items() if fence is None), time)
            if exited is not None:
                found.append((entered, exited, exited - entered))
                entered = None
        fence, geometry = fence_at(changes, time), state and state["geometry"]
        if geometry and entered is None and _keeps(fence, state):
            entered = time
            if position and not fence.get("when") and _contains(fence, position):
                while entered > last_time and fence_at(changes, entered - 1) is fence:
                    entered -= 1
                entered = time if entered == last_time else entered
        if geometry or state is None:
            position, last_fix = geometry, time
        last_time = time
    return found if entered is None else [*found, (entered, None, last_time - entered)]


def visits(entries, fences, max_gap_s, min_stay_s):
    """The results by key. `fences` has each fence's changes by its id."""
    results = {}
    for name, changes in fences.items():
        for entered, exited, seconds in stays(entries, changes, max_gap_s):
            key = f"{name}@{iso(entered * NS)}"
            results.pop(key, None)
            if seconds >= min_stay_s:
                times = {"entered_at": iso(entered * NS), "exited_at": exited and iso(exited * NS)}
                results[key] = fence_at(changes, entered)["properties"] | {"fence": name, "seconds": seconds} | times
    return results
