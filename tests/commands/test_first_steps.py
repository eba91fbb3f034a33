"""What a newcomer meets first: the demo, a local broker, and the errors of a wrong call."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stream_app.kafka.local.cluster import answers, free_port
from tests.support.events import event
from tests.support.instance import Instance, cli, wait_for

NEED_KAFKA = ["worker", "send events.jsonl", "punctuate 1780000000", "tail", "export", "status", "topics", "verify"]


@pytest.mark.parametrize(
    ("call", "env", "status", "remedy"),
    [
        ("worker --max-wiat 5s", {}, 2, "--max-wait"),
        ("worker", {"STREAM_APP_MAX_WIAT": "5s"}, 2, "did you mean `max_wait`?"),
        ("worker --config absent.toml", {}, 2, "absent.toml"),
        ("send absent.jsonl", {}, 2, "absent.jsonl"),
        ("run absent.jsonl", {}, 2, "absent.jsonl"),
        ("kafka --brokers kafka.example:9092", {}, 2, "this machine only"),
    ],
)
def test_a_wrong_call_gets_one_line(tmp_path, call, env, status, remedy):
    done = cli(*call.split(), cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert remedy in done.stderr


@pytest.mark.long
def test_each_command_says_in_one_line_that_no_broker_answers(tmp_path):
    (tmp_path / "events.jsonl").write_text(json.dumps(event("a", 1_780_000_000)))
    env = {"STREAM_APP_BROKERS": f"127.0.0.1:{free_port()}"}
    with ThreadPoolExecutor(len(NEED_KAFKA)) as pool:
        for done in pool.map(lambda call: cli(*call.split(), cwd=tmp_path, env=env), NEED_KAFKA):
            assert (done.returncode, done.stderr.count("\n")) == (1, 1), done
            assert "start one with `stream-app kafka`" in done.stderr


@pytest.mark.long
def test_a_local_broker_keeps_its_topics_and_stops_when_asked(tmp_path):
    port = free_port()
    with Instance(f"127.0.0.1:{port}", tmp_path) as instance:
        for is_first in True, False:
            broker = instance.spawn("kafka")
            try:
                wait_for(lambda log=broker.log: "Kafka is ready" in log.read_text(), 120)
                if is_first:
                    instance.produce(event("a", 1_780_000_000))
                    assert "is in use" in instance.cli("kafka", "--data-dir", "other", status=1).stderr
                assert len(instance.messages("events")) == 1
            finally:
                broker.send_signal(signal.SIGINT if is_first else signal.SIGTERM)
                assert broker.wait(60) == 0
            assert not answers(port)


@pytest.mark.long
def test_the_demo_checks_its_output_and_leaves_nothing_behind(tmp_path):
    done = cli("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []
    commands = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(tmp_path) in command] == []
