"""`doctor` on a broker with a managed cluster's policy and login."""

import pytest

from stream_app.kafka.tokens import tokens_of
from stream_app.operate.doctor.checkup import checkup

pytestmark = pytest.mark.long


def test_what_the_policy_refuses_is_a_note_or_a_failure_as_a_promise_needs_it(on_managed):
    level, text = dict(checkup(on_managed("bounds").settings))["topics"]
    assert level == "warning" and "segment.ms" in text
    level, text = dict(checkup(on_managed("small", retention="forever").settings))["topics"]
    assert level == "failed" and "policy" in text and "retention" in text


def test_every_check_passes_with_a_token_and_a_cap_on_messages(on_managed, token_server):
    tokens_of.cache_clear()
    instance = on_managed("small", listener="OIDC", kafka=token_server.table())
    instance.cli("topics")
    lines = instance.cli("doctor").stdout.splitlines()
    assert {line.split()[0] for line in lines} == {"ok"} and "OAUTHBEARER" in lines[0] and "KiB" in lines[4]
    print(*lines, sep="\n")
