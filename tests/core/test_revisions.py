"""A revision is a valid event, so one instance's output can be another's input."""

import pytest

from stream_app.core.rules import MIB
from tests.core.drive import encoded, run, without_revision
from tests.support.events import box, event

LIMIT = 5 * MIB
ZONES = {"references": {"a": "to", "b": "to"}}


def of_size(size, feature_id="f", **properties):
    short = encoded({"id": feature_id, "observed_at": 1, "properties": properties | {"text": ""}})
    return short.replace(b'""', b'"%b"' % (b"x" * (size - len(short))))


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def editors(count, vector=()):
    return [
        event("f", n, {}, None, resolution_hint="merge", version_vector=dict(vector) | {f"editor {n}": 1})
        for n in range(count)
    ]


LOGS = {
    "an event at the size limit": lambda: run(of_size(LIMIT)),
    "an event that grows when it is written": lambda: run(
        b'{"id":1,"observed_at":1,"properties":{"a":[%b1]}}' % (b"1e15," * 53), max_record_bytes=1024
    ),
    "references at the size limit": lambda: run(of_size(LIMIT - 200, "z"), of_size(LIMIT, to="z"), **ZONES),
    "references at the limit of depth": lambda: run(
        event("z", 1, {"a": nested(126)}), event("f", 1, {"to": "z"}, box(0, 0, 1, 1)), **ZONES
    ),
    "400 editors": lambda: run(*editors(400)),
}


@pytest.mark.parametrize("log", LOGS)
def test_revisions_fed_back_give_the_same_features(log):
    first = LOGS[log]()
    assert not first.dead_letters
    rules = {"references": first.rules.references, "max_record_bytes": first.rules.max_record_bytes}
    second = run(*(value for _, value, _ in first.messages("revisions")), **rules)
    assert not second.dead_letters
    for feature_id, feature in without_revision(first.final).items():
        for name in "geometry", "properties", "observed_at", "version_vector":
            assert second.final[feature_id].get(name) == feature.get(name)


@pytest.mark.parametrize("order_by", ["time", "version"])
@pytest.mark.parametrize("form", ["record", "line"])
def test_a_reset_is_a_reset_when_it_is_sent_on(form, order_by):
    sent = event("f", 16, version=9), event("f", 17, op="reset"), event("f", 11, {"hour": 11}, version=1)
    first, second = run(*sent, order_by=order_by), run(order_by=order_by)
    assert (first.revisions[1]["op"], first.revisions[1]["cause"]) == ("delete", "reset")
    for line, (key, value, headers) in zip(first.revisions, first.messages("revisions"), strict=True):
        if form == "line":
            second.send(line)
        else:
            second.send(value, key=key, headers=headers or ())
    assert second.revisions == first.revisions and second.final["f"]["properties"] == {"hour": 11}


def test_only_a_revision_of_a_feature_within_the_limit_may_pass_the_limit():
    ((_, revision, _),) = run(of_size(LIMIT)).messages("revisions")
    refused = [
        of_size(LIMIT + 1),
        revision.replace(b'"text"', b'"%b"' % (b"t" * 100)),
        revision.replace(b'"revision"', b'"foreign":1,"revision"'),
        revision[:-1] + b',"references":"%b"}' % (b"x" * 4 * LIMIT),
    ]
    assert [letter["reason"] for letter in run(*refused).dead_letters] == ["too_large"] * 4
