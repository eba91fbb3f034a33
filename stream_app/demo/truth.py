"""The output expected for a ferry's sorted events, from a plain loop that shares no code with the core."""

from collections.abc import Collection, Iterable
from itertools import groupby

from .fleet import Event
from .islands import is_in_harbour

Facts = list[tuple[object, ...]]


def content(record: Event) -> tuple[object, ...]:
    return record["observed_at"], record.get("geometry"), record.get("properties"), record.get("op")


def expected(events: Iterable[Event], expires_after: Collection[str]) -> tuple[Facts, Facts]:
    """The ferry's revisions and crossings. It expires after each report whose time is in `expires_after`."""
    states: list[tuple[Event, str]] = []
    for event in events:
        states.append((event, "deleted" if "op" in event else "moved"))
        if event["observed_at"] in expires_after:
            states.append(({"observed_at": event["observed_at"], "op": "delete"}, "expired"))
    revisions: Facts = []
    crossings: Facts = []
    was_inside = False
    for number, (state, cause) in enumerate(states, 1):
        revisions.append((number, cause == "expired", *content(state)))
        is_inside = cause == "moved" and is_in_harbour(*state["geometry"]["coordinates"])
        if is_inside != was_inside:
            crossings.append((number, "enter" if is_inside else "exit", cause, state["observed_at"]))
        was_inside = is_inside
    return revisions, crossings


def found(revisions: Iterable[Event], crossings: Iterable[Event]) -> tuple[Facts, Facts]:
    """The facts to compare with `expected`, taken from a ferry's records in `state` and `crossings`."""
    return (
        [(one["revision"], is_expiry(one), *content(one)) for one in revisions],
        [(one["revision"], one["crossing"], one["cause"], one["observed_at"]) for one in crossings],
    )


def stays(events: list[Event]) -> list[tuple[str, int]]:
    """When each stay in the harbour began, and its seconds. The events are one second apart."""
    found, at = [], 0
    for is_inside, run in groupby(
        events, lambda one: "op" not in one and is_in_harbour(*one["geometry"]["coordinates"])
    ):
        count = len(list(run))
        if is_inside:
            found.append((events[at]["observed_at"], min(count, len(events) - 1 - at)))
        at += count
    return found


def span(stay: Event) -> tuple[str, int]:
    return stay["properties"]["entered_at"], stay["properties"]["seconds"]


def is_expiry(record: Event) -> bool:
    return record.get("cause") == "expired"
