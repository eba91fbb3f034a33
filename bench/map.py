"""How smoothly the live map draws, in headless Chromium: `make bench ARGS=map`.

Each point reports once a second through a real broker, worker and `serve`, which share the machine with the browser.
Then they stop, and points are added until there are `--crowd`.
"""

import math
import random
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from stream_app.core.formats.codecs import to_json
from stream_app.demo.processes import DemoInstance
from stream_app.kafka.clients import new_producer
from stream_app.kafka.local import LocalKafka, free_port

POINTS, POLYGONS, CORNERS, CHANGING = 10_000, 2000, 50, 20

# The time from each frame to the next, and how many changes the page took in meanwhile.
_FRAMES = """async ([ms, pans]) => {
  const { scene } = await import("./static/page.js");
  const frame = () => new Promise(requestAnimationFrame);
  const gaps = [];
  let changes = 0;
  const { apply } = Object.getPrototypeOf(scene.features);
  scene.features.apply = (rows, glides) => {
    changes += rows.length;
    apply.call(scene.features, rows, glides);
  };
  // A quantile needs two gaps, and one slow frame may take all the time.
  for (let last = await frame(), end = last + ms; last < end || gaps.length < 2; ) {
    // As a drag does: `move` on every frame, and `moveend` only when it is let go.
    if (pans) scene.map._rawPanBy(L.point(Math.round(4 * Math.cos(last / 500)), 0)), scene.map.fire("move");
    const now = await frame();
    gaps.push(now - last);
    last = now;
  }
  scene.map.fire("moveend");
  return { gaps, changes };
}"""


def point(number, seconds):
    radius, angle = 2 * math.sqrt(number / POINTS), number * 2.4 + seconds / 50
    return {"type": "Point", "coordinates": [round(radius * math.cos(angle), 5), round(radius * math.sin(angle), 5)]}


def polygon(number):
    x, y = number % 50 / 10 - 2.5, number // 50 / 10 - 2
    corners = [(math.tau * step / CORNERS, random.uniform(0.03, 0.045)) for step in range(CORNERS)]
    ring = [[round(x + reach * math.cos(angle), 5), round(y + reach * math.sin(angle), 5)] for angle, reach in corners]
    return {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}


def keep_sending(instance, with_polygons, done):
    producer, topic, drawn = new_producer(instance.settings), instance.settings.topic("events"), False
    while not done.wait(1 - time.time() % 1):
        now = time.time()
        geometries = {f"point-{number}": point(number, now) for number in range(POINTS)}
        if with_polygons.is_set():
            numbers, drawn = random.sample(range(POLYGONS), CHANGING if drawn else POLYGONS), True
            geometries |= {f"polygon-{number}": polygon(number) for number in numbers}
        for name, geometry in geometries.items():
            producer.produce(topic, to_json({"feature_id": name, "observed_at": now, "geometry": geometry}), name)
        producer.flush()


def send_crowd(instance, count):
    producer, topic, now = new_producer(instance.settings), instance.settings.topic("events"), time.time()
    for number in range(count):
        place = {"type": "Point", "coordinates": [round(random.gauss(0, 3), 5), round(random.gauss(0, 3), 5)]}
        event = {"feature_id": f"still-{number}", "observed_at": now, "geometry": place, "properties": {"n": number}}
        producer.produce(topic, to_json(event), event["feature_id"])
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def time_answers(page, title):
    def seconds(act, selector, state="visible"):
        began = time.monotonic()
        act()
        page.wait_for_selector(selector, state=state)
        return f"{time.monotonic() - began:.1f} s"

    sample = "#notices :text('sample')"
    opened = seconds(page.reload, sample)
    zoomed = seconds(lambda: page.evaluate("location.hash = 'view=12/1/1'"), sample, "hidden")
    searched = seconds(lambda: page.fill("#wanted", "in no feature"), "#found")
    print(f"{title}: opened in {opened}, zoomed in to every feature in {zoomed}, all searched in {searched}")


def measure(page, title, count, measure_ms):
    page.locator("#features", has_text=f"{count:,}").wait_for(timeout=900_000)
    page.wait_for_timeout(min(3000, measure_ms))
    for view, pans in ("still", False), ("dragged", True):
        result = page.evaluate(_FRAMES, [measure_ms, pans])
        gaps, seconds = result["gaps"], sum(result["gaps"]) / 1000
        print(
            f"{title}, {view}: {len(gaps) / seconds:.0f} frames/s, median {statistics.median(gaps):.0f} ms, "
            f"95% within {statistics.quantiles(gaps, n=20)[-1]:.0f} ms, {result['changes'] / seconds:,.0f} changes/s"
        )


def measure_each_load(page, instance, crowd, measure_ms):
    with_polygons, done = threading.Event(), threading.Event()
    sender = threading.Thread(target=keep_sending, args=(instance, with_polygons, done))
    sender.start()
    try:
        measure(page, f"{POINTS:,} moving points", POINTS, measure_ms)
        with_polygons.set()
        measure(page, f"and {POLYGONS:,} polygons of {CORNERS} corners", POINTS + POLYGONS, measure_ms)
        done.set()
        send_crowd(instance, crowd - POINTS - POLYGONS)
        measure(page, f"{crowd:,} features at rest", crowd, measure_ms)
        time_answers(page, f"{crowd:,} features")
    finally:
        done.set()
        sender.join()


@click.command()
@click.option("--crowd", default=1_000_000, show_default=True, help="More than the map draws without sampling.")
@click.option("--seconds", default=8.0, show_default=True, help="How long each view is timed.")
def main(crowd, seconds):
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder) / "kafka") as kafka:
        port = free_port()
        values = {"brokers": kafka.brokers, "partitions": "2", "max_wait": "0s", "port": str(port), "archive": "false"}
        with DemoInstance(Path(folder), values) as instance:
            instance.await_workers()  # It runs an event loop, which it cannot do once Playwright's runs on this thread.
            with sync_playwright() as driver:
                browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1440, "height": 860})
                page.goto(f"http://127.0.0.1:{port}/")
                measure_each_load(page, instance, crowd, round(seconds * 1000))


if __name__ == "__main__":
    main()
