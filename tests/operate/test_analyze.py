import json
import time
from random import Random

import pytest

from stream_app.core.engine import Engine
from stream_app.core.records import LogPartition
from stream_app.core.rules import Rules
from stream_app.core.state.stored import MemoryTable
from stream_app.errors import UsageError
from stream_app.kafka.clients import new_producer
from stream_app.operate.analyze.advice import advice_text, advise
from stream_app.operate.analyze.records import analyze_files
from stream_app.operate.analyze.simulate import simulate_waits
from stream_app.settings import Settings
from tests.operate.support import START, at, disordered, drive, log_of, punctuation, status
from tests.support.instance import cli

WAITS_MS = (0, 1000, 4000, 15_000)


def advice(arrivals, **rules):
    log = log_of(*sorted(arrivals, key=lambda arrival: arrival[0]))
    return advise([simulate_waits([log], Rules(**rules), LogPartition())], Rules(**rules), [], estimated=False)


@pytest.mark.parametrize("rules", [{}, {"delay_ms": 3000}, {"sources": ("n",)}], ids=["plain", "delay", "punctuated"])
def test_the_prediction_is_what_the_core_keeps_and_holds_under_each_wait(rules):
    arrivals = disordered(Random(1), 1000) + [(s, punctuation(s - 5, "n")) for s in range(50)]
    log = log_of(*sorted(arrivals, key=lambda arrival: arrival[0]))
    simulation = simulate_waits([log[:300], log[300:]], Rules(**rules), LogPartition())
    assert len(simulation.late_ms) == 1000
    for wait_ms in WAITS_MS:
        counts, most = drive(log, Rules(max_wait_ms=wait_ms, **rules))
        assert (simulation.kept(wait_ms), simulation.peak(wait_ms).events) == (counts.applied, most)
    assert simulation.kept(0) < simulation.kept(1000) < simulation.kept(15_000)


@pytest.mark.long
def test_the_prediction_on_a_real_log_is_within_a_point_of_a_replay(instance):
    instance.worker()
    topic, producer = instance.create_topics()["events"], new_producer(instance.settings, {"linger.ms": 0})
    producer.list_topics(topic.name, timeout=10)
    arrivals, began = disordered(Random(5), 2000, step=0.002, delay=0.7), time.monotonic()
    for seconds, one in (arrival for arrival in arrivals if arrival[0] < 6):
        time.sleep(max(0, began + seconds - time.monotonic()))  # The broker's clock is what makes an event late.
        producer.produce(topic.name, json.dumps(one), one["feature_id"])
    assert producer.flush(30) == 0
    live = instance.settle()
    report = json.loads(instance.cli("analyze", "--json").stdout)
    predicted = {point["max_wait"]: point["kept_share"] for point in report["curve"]}
    replayed = {"0s": live["applied"]}
    for wait in "1s", report["recommended"]["max_wait"]:
        into = f"{instance.config['name']}-{len(replayed)}"
        flags = ("--into", into, "--max-wait", wait, "--until", "end", "--processes", 1)
        instance.cli("replay", *flags)
        replayed[wait] = status(instance, "--name", into)["total"]["applied"]
    shares = {wait: applied / report["events"] for wait, applied in replayed.items()}
    print(f"predicted {predicted}, replayed {shares}")
    assert shares == pytest.approx({wait: predicted[wait] for wait in shares}, abs=0.01)
    assert shares["0s"] < 0.9 and max(shares.values()) >= 0.999


def test_by_version_the_share_is_exact_and_the_memory_an_upper_bound():
    log = log_of(*disordered(Random(2), 500, features=1, step=0.5))
    simulation = simulate_waits([log], Rules(order_by="version"), LogPartition())
    for wait_ms in WAITS_MS:
        counts, most = drive(log, Rules(max_wait_ms=wait_ms, order_by="version"))
        assert simulation.kept(wait_ms) == counts.applied
        assert simulation.peak(wait_ms).events >= most


def test_the_recommendation_is_the_round_wait_above_the_lateness_with_the_buffer_that_it_needs():
    report = advice([(2, at("a", 2)), (3, at("b", 3)), (9.2, at("a", 1))], max_held=2)
    assert report["late_seconds"]["max"] == 7.2
    assert [(point["max_wait"], point["kept"]) for point in report["curve"]][-3:] == [("5s", 2), ("8s", 3), ("10s", 3)]
    text = advice_text(report | {"limited": False})
    assert 'Recommended: max_wait = "8s", max_held = 3. It keeps 100.00%' in text
    assert "█" * 30 in text and "·" * 30 in text


def test_an_ordered_stream_needs_no_wait():
    assert advice([(n, at("a", n)) for n in range(9)])["recommended"]["max_wait"] == "0s"


def test_wrong_clocks_are_named_and_do_not_steer_the_recommendation():
    fleet = [(n + 1, at(f"f{n % 9}", n)) for n in range(300)]
    wrong = [(5, at("fast", 245)), (200, at("fast", 200)), (9, at("tomorrow", 86_409)), (9, at("slow", 8 - 7200))]
    report = advice(fleet + wrong)
    assert {clock["feature_id"]: clock["off_seconds"] for clock in report["wrong_clocks"]} == {
        "fast": 241, "slow": -7200, "tomorrow": 86_400,
    }  # fmt: skip
    assert report["recommended"]["max_wait"] == "0s"


def test_a_file_of_another_shape_is_analyzed_by_its_arrival_field(tmp_path):
    rows = ["bus,seen,got", f"7,{START + 2},{START + 2}", f"7,{START + 1},{START + 14}", "8,2200-01-01,2200-01-01"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    call = ("analyze", tmp_path / "a.csv", "--id-field", "bus", "--time-field", "seen", "--json", "--arrival-field")
    report = json.loads(cli(*call, "got").stdout)
    assert (report["events"], report["rejected"], report["recommended"]["max_wait"]) == (2, 1, "13s")
    assert [clock["feature_id"] for clock in report["wrong_clocks"]] == ["8"]
    refused = cli(*call, "received")
    assert refused.returncode == 2
    assert "no field `received`: set --arrival-field to one of bus, seen, got" in refused.stderr


def test_without_arrival_times_the_order_of_lines_gives_nearly_the_same_curve(tmp_path):
    arrivals = disordered(Random(3), 4000)
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(one) for _, one in arrivals))
    report = json.loads(cli("analyze", tmp_path / "a.jsonl", "--json").stdout)
    assert report["arrival_estimated"] and not report["wrong_clocks"]
    estimated = {point["max_wait"]: point["kept_share"] for point in report["curve"]}
    for point in advice(arrivals)["curve"][:5]:
        assert estimated[point["max_wait"]] == pytest.approx(point["kept_share"], abs=0.02)


def test_an_empty_file_gets_a_sentence(tmp_path):
    (tmp_path / "a.jsonl").touch()
    done = cli("analyze", tmp_path / "a.jsonl")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "no valid events" in done.stderr


@pytest.mark.parametrize("observed_at", [10**400 - 1, 1e308, 2**63, "9" * 64, "9999-12-31T23:59:59Z"], ids=range(5))
def test_a_time_of_any_size_in_the_log_is_a_wrong_clock(observed_at):
    report = advice([(1, at("a", 1)), (2, {"feature_id": "x", "observed_at": observed_at})])
    ((name, off_seconds),) = [(clock["feature_id"], clock["off_seconds"]) for clock in report["wrong_clocks"]]
    assert name == "x" and 200 < off_seconds / 86_400 / 365.25 < 600
    assert max(map(len, advice_text(report | {"limited": False}).splitlines())) < 160


def analyzed(tmp_path, records, arrival_field=None):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return analyze_files(Settings.load(), [str(tmp_path / "a.jsonl")], arrival_field, 1000)


@pytest.mark.parametrize("huge", [10**400, -(10**400), 1e308, 2**63], ids=range(4))
def test_a_time_of_any_size_in_a_file_is_counted_or_named(tmp_path, huge):
    report = analyzed(tmp_path, [at("a", 1), {"feature_id": "x", "observed_at": huge}, {"punctuation": huge}])
    assert report["events"] == 1 and report["rejected"] >= 1
    with pytest.raises(UsageError, match=r"arrival of record 1 is wrong: .* outside the years"):
        analyzed(tmp_path, [at("a", 1) | {"got": huge}], "got")


def fleet_with_silences():
    """Ten vans report every 10 s. One is off for 5 minutes, one stops for good, and one is deleted and comes back."""
    seconds = {f"van{n}": range(0, 1000, 10) for n in range(7)}
    seconds |= {"off": [*range(0, 310, 10), *range(600, 1000, 10)], "gone": range(0, 500, 10), "sold": [0, 10, 990]}
    arrivals = [(second, at(name, second)) for name in seconds for second in seconds[name]]
    return [*arrivals, (20, at("sold", 20, op="delete"))]


def test_expire_after_is_advised_at_twice_the_usual_gap():
    report = advice(fleet_with_silences(), expire_after_ms=400_000)
    assert report["expiry"] == {
        "expire_after": "400s",
        "gaps": 7 * 99 + 70 + 49 + 2,
        "gap_seconds": {"median": 10, "p90": 10, "p99": 10, "max": 300},
        "recommended": {"expire_after": "21s", "returns": 1, "silent_at_end": 1},
        "now": {"expire_after": "400s", "returns": 0, "silent_at_end": 1},
    }
    assert 'expire_after = "21s". A feature would expire and come back 1 time' in advice_text(
        report | {"limited": False}
    )


def test_the_advice_on_expiry_is_what_the_core_then_does():
    arrivals = sorted(fleet_with_silences(), key=lambda arrival: arrival[0])
    effect = advice(arrivals)["expiry"]["recommended"]
    engine = Engine(MemoryTable(), Rules(max_wait_ms=0, expire_after_ms=21_000))
    engine.process(log_of(*arrivals))
    assert engine.checkpoint.tallies["expired"] == effect["returns"] + effect["silent_at_end"] == 2


def test_a_backlog_that_arrives_at_once_does_not_shorten_the_advice_on_expiry():
    backlog = [(1000 + second / 1000, one) for second, one in fleet_with_silences()]
    assert advice(backlog)["expiry"]["recommended"]["expire_after"] == "21s"


def test_a_few_gaps_give_no_advice_on_expiry():
    report = advice([(n, at("a", n)) for n in range(9)])
    assert report["expiry"]["recommended"] is None and "too few gaps" in advice_text(report | {"limited": False})
