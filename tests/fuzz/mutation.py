"""Mutations that keep lines of JSON well formed. Nearly every mutation of their bytes would end at the decoder."""

import json
from random import Random

NUMBERS = [0, -0.0, 1, -1, 0.5, 90, 180, -180, 179, -179, 2300, 3857, 1e-320, 1e308, 2**31, 2**63, -(2**63), 10**400]
TEXTS = ["", " ", "\0", "\ud800", "٣", "²", "nan", "1e999", "0000-00-00", "9999-12-31T23:59:59-23:59", "9" * 70, "{}"]
ODD = [None, True, [], {}, [[]], [None], [[[]]], {"": {}}, *NUMBERS, *TEXTS]


def mutated(data, seed, mutate_bytes):
    """The first byte chooses the settings, and the rest is lines."""
    random = Random(seed)
    try:
        lines = [json.loads(line) for line in data[1:].split(b"\n")]
    except (ValueError, RecursionError):
        return mutate_bytes(data)
    if random.random() < 0.1:
        return mutate_bytes(data)
    for _ in range(random.randint(1, 3)):
        _mutate(lines, random, mutate_bytes)
    first = data[:1] if random.random() < 0.9 else random.randbytes(1)
    return first + "\n".join(json.dumps(line, separators=(",", ":")) for line in lines).encode()


def _mutate(lines, random, mutate_bytes):
    places = list(_places(lines))
    if not places:
        return
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    value, borrowed, choice = holder[key], json.loads(json.dumps(other[other_key])), random.randrange(7)
    if choice == 0:
        del holder[key]
    elif choice == 1:
        holder[key] = borrowed
    elif choice == 2 and isinstance(holder, list):
        holder.insert(random.randrange(len(holder)), json.loads(json.dumps(value)))
    elif choice == 2:
        holder[str(other_key)] = borrowed
    elif choice < 6 and isinstance(value, str):
        holder[key] = mutate_bytes(value.encode(errors="replace") or b" ").decode(errors="replace")
    elif choice < 6 and type(value) in (int, float) and abs(value) < 1e300:
        holder[key] = value + random.choice((-2, -1, 1, 2, 1e-9))
    else:
        holder[key] = json.loads(json.dumps(random.choice(ODD)))


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)
