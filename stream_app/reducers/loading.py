"""Turns a reducer's name, or a user's `Reducer`, into the `Logic` that the core runs."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from ..core.event import DELETE, Event, Extras
from ..core.formats.codecs import canonical_json
from ..core.formats.parse import Parser
from ..core.formats.times import NS_PER_MS, format_time
from ..core.reducing.fence_history import FenceHistory
from ..core.reducing.fold import Call, Effects, Logic
from ..core.reducing.trips import Trips
from ..core.reducing.visits import Visits
from ..core.rules import Rules
from ..core.state.stored import pack
from ..errors import StreamAppError, UsageError
from ..settings import RULE_OF, Settings
from ..settings.reducers import BUILT_IN, reducer_name
from ..ways_in.user_code import load_named
from ..ways_out.entry import feature_entry
from .api import Reducer, Results

# Raise this when a built-in reducer's results or its state change.
_BUILT_IN_VERSION = 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def rules_for(settings: Settings, archived: Rules | None) -> Rules:
    """The workers' rules as the archive has them, but with a `fence_margin` or `expire_after` that is set here."""
    names = [RULE_OF[name] for name in ("fence_margin", "expire_after") if name in settings.model_fields_set]
    return replace(archived or settings.rules, **{name: getattr(settings.rules, name) for name in names})


def logic_of(reducer: str | Reducer[Any], settings: Settings, rules: Rules, fences: FenceHistory) -> Logic:
    """A name is looked up in `reducers`. Raises UsageError if it names no reducer that can be loaded."""
    if isinstance(reducer, Reducer):
        return _users_logic(reducer.name, reducer, rules)
    text = next((one for one in settings.reducers if reducer_name(one) == reducer), reducer)
    if text in BUILT_IN:
        return _built_in_logic(text, settings, rules, fences)
    if ":" not in text:
        known = ", ".join(dict.fromkeys([*BUILT_IN, *map(reducer_name, settings.reducers)]))
        raise UsageError(f"There is no reducer {text!r}: name {known}, or your own as MODULE:FUNCTION.")
    if not isinstance(found := load_named(text, "reducer"), Reducer):
        raise UsageError(f"{text} is not a reducer: mark its function with `@stream_app.reducer(state=...)`.")
    return _users_logic(reducer_name(text), found, rules)


def _built_in_logic(name: str, settings: Settings, rules: Rules, fences: FenceHistory) -> Logic:
    expire_ns = None if rules.expire_after_ms is None else rules.expire_after_ms * NS_PER_MS
    max_gap_ns = settings.max_gap * NS_PER_MS
    call: Call
    if name == "visits":
        call = Visits(fences, rules.fence_margin_m, max_gap_ns, settings.min_stay * NS_PER_MS, expire_ns).call
        own = rules.fence_margin_m, settings.min_stay
    else:
        call = Trips(settings.stop_after * NS_PER_MS, settings.stop_radius, max_gap_ns, expire_ns).call
        own = settings.stop_radius, settings.stop_after
    recipe = _recipe(rules, _BUILT_IN_VERSION, max_gap_ns, expire_ns, own)
    return Logic(name, 1, recipe, call, uses_fences=name == "visits")


def _users_logic(name: str, reducer: Reducer[Any], rules: Rules) -> Logic:
    try:
        decode, schema = msgspec.msgpack.Decoder(reducer.state).decode, msgspec.json.schema(reducer.state)
        first = pack(reducer.state())
    except Exception as error:
        raise UsageError(
            f"The state of the reducer {name} cannot be stored ({error}): "
            "use a msgspec Struct or a dataclass of plain values, with a default for each."
        ) from None
    parser = Parser(Rules())

    def call(stored: bytes, time_ns: int, event: Event | None, effects: Effects) -> bytes:
        state, results = decode(stored or first), Results(effects, parser, can_wake=reducer.wake is not None)
        try:
            if event is not None:
                # A tombstone of `state` has no source, so a delete from the archive must not have one either.
                event = event if event.op < DELETE else _bare(event)
                reducer.on_entry(state, feature_entry(event, b',"valid_from":"%b"' % format_time(time_ns)), results)
            elif reducer.wake is not None:
                reducer.wake(state, _EPOCH + timedelta(microseconds=time_ns // 1000), results)
        except OSError as error:
            if isinstance(error, StreamAppError):  # The store has failed.
                raise
            raise RuntimeError(repr(error)) from error  # The core would take it for a fault of the machine.
        decode(stored := pack(state))  # A value of the wrong type must fail this call, and not every later one.
        return stored

    return Logic(name, reducer.version, _recipe(rules, reducer.version, schema), call)


def _bare(delete: Event) -> Event:
    extras: Extras | None = (True, None, None, "lww", None) if delete.versioned else None
    return delete.rewritten(delete.observed_ns, delete.op, delete.geometry, delete.properties, extras)


def _recipe(rules: Rules, *parts: object) -> str:
    """The archive folds all events by the newest `max_speed`, so that decides every timeline."""
    return sha256(canonical_json([rules.max_speed, *parts])).hexdigest()[:16]
