"""A dispatcher's everyday tasks, at a desktop's and a phone's width, in a time zone other than UTC."""

import re

import pytest
import shapely

from stream_app import Sender
from tests.browser.support import (
    PHONE,
    find,
    in_scene,
    in_view,
    loaded,
    loads,
    on_both,
    paints,
    pick,
    place_of,
    serve,
    serve_with_past,
    shows,
    shows_no,
)
from tests.docs.examples import example
from tests.operate.support import START
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.ways_in.feeds import Feed

pytestmark = [on_both, pytest.mark.long]
_L_SHAPE = {"type": "Polygon", "coordinates": [[[60, 0], [64, 0], [64, 1], [61, 1], [61, 4], [60, 4], [60, 0]]]}
_EVENTS = [
    # The bus drives east through the yard, and is then silent for three hours. The cab is parked on its way.
    *(event("bus", START + 60 * n, {}, point(10 + n / 10, 0)) for n in range(5)),
    event("bus", START + 3 * 3600, {}, point(11, 0)),
    event("cab", START, {}, point(10.1, 0)),
    event("parked", START, {}, point(10.2, 0.04)),
    event("island", START, {"until": "2200-01-01T00:00:00Z"}, box(20, 0, 21, 1)),
    event("warning", START, {"until": START + 60}, box(22, 0, 23, 1)),
    event("misdated", "1980-02-01T00:00:00Z", {}, point(10, 5)),
    *(event(f"ship-{n:02}", START, {"name": f"PACIFIC {n}"}, point(30, n / 10)) for n in range(30)),
    event("ship-99", START, {"name": "PACIFIC"}, point(31, 0)),
    event("van-70", START, {}, point(40, 0)),
    event("van-7", START, {}, point(41, 0)),
    event("van-7", START + 1, op="delete"),
]


@pytest.fixture(scope="module")
def fleet(browser, kafka, tmp_path_factory):
    config = {"timezone": "America/Chicago", "expire_after": "1d", "expires_field": "until", "archive_every": "500ms"}
    with Instance(kafka.brokers, tmp_path_factory.mktemp("tasks"), **config) as instance:
        with Sender(instance.settings) as sender:
            yard = {"name": "East yard", "customer": "acme"}
            sender.set_fence("f1", box(10.15, -0.05, 10.35, 0.05), yard, valid_from=START)
            sender.set_fence("county", _L_SHAPE)
        instance.produce(*_EVENTS)
        instance.worker()
        instance.url = serve_with_past(instance)
        yield instance


@pytest.fixture
def lane(page):
    """A latitude of this device's own, for a test that sends events."""
    return 50 if page.viewport_size == PHONE["viewport"] else 60


def open_at(page, fleet, address):
    page.goto(f"{fleet.url}/#{address}")
    page.wait_for_selector("#slider")


def type_time(page, text):
    page.fill("#moment", text)
    page.press("#moment", "Enter")


def test_a_fence_tells_who_is_inside_and_a_feature_its_fences_stays_and_trips(fleet, page):
    open_at(page, fleet, "view=10/0/10.25")
    paints(page, "fences", 10.3, -0.03, "fence")
    pick(page, 10.3, -0.03)
    shows(page, "#fence-name", "East yard")
    shows(page, "#fence-properties", "acme")
    assert page.locator("#inside li").all_inner_texts() == ["parked"]
    page.wait_for_url(re.compile("fence=f1"))
    page.click("#inside button")
    shows(page, "#in-fences", "East yard")
    assert page.is_hidden("#fence")

    find(page, "bus")
    shows(page, "#stays", "East yard, 2\N{NO-BREAK SPACE}min")
    shows(page, "#trips", "Trip of 44.5 km")
    page.click("#stays button")
    page.wait_for_url(re.compile("time=2026-07-13T12:02:00Z"))
    find(page, "east yard")
    shows(page, "#fence-name", "East yard")


def test_a_large_fence_has_its_name_inside_it(fleet, page):
    page.add_init_script(
        """const { fillText } = CanvasRenderingContext2D.prototype;
        CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
          const { left, top } = this.canvas.getBoundingClientRect();
          if (text === "county") window.named = { clientX: left + x, clientY: top + y };
          fillText.call(this, text, x, y);
        }"""
    )
    open_at(page, fleet, "view=8/2/61")
    page.wait_for_function("() => window.named")
    place = in_scene(page, "scene.map.mouseEventToLatLng(window.named)")
    assert 60 < place["lng"] < 64 and 0 < place["lat"] < (4 if place["lng"] < 61 else 1)
    assert in_view(page, place["lng"], place["lat"])


def test_a_track_tells_its_times_and_shows_a_silence_as_none_of_its_travel(fleet, page):
    open_at(page, fleet, "view=8.5/0/10.5&id=bus")
    shows(page, "#track-note", "6 positions since 2026-07-13 07:00:00 CDT")
    paints(page, "track", 10.05, 0, "chosen")
    if page.viewport_size != PHONE["viewport"]:
        page.mouse.move(*place_of(page, 10.1, 0))
        shows(page, "#tip", "2026-07-13 07:01:00 CDT")
        page.mouse.move(*place_of(page, 10.6, 0))
        shows(page, "#tip", "07:04:00 CDT · silent for 3\N{NO-BREAK SPACE}h")
    alphas = page.evaluate(
        """([x, y]) => {
          const canvas = document.querySelector("canvas.track"), { left, top } = canvas.getBoundingClientRect();
          const { data } = canvas.getContext("2d").getImageData(x - left, y - top, 30, 1);
          return [...data].filter((_, at) => at % 4 === 3);
        }""",
        list(place_of(page, 10.6, 0)),
    )
    assert 5 < alphas.count(0) < 28
    pick(page, 10.1, 0)  # The cab is here too.
    page.wait_for_url(re.compile("id=bus&time=2026-07-13T12:01:00Z"))


def test_times_are_in_the_zone_and_a_wrong_one_stays_marked(fleet, page):
    open_at(page, fleet, "view=9/0/10.2")
    type_time(page, "2026-07-13 7:03")
    page.wait_for_url(re.compile("time=2026-07-13T12:03:00Z"))
    paints(page, "points", 10.3, 0, "point")
    assert page.inner_text("#zone") == "CDT" and page.locator("#zone").bounding_box()["height"] >= 10
    for wrong in "2026-02-30 12:00", "2026-03-08 02:30", "8.15":
        type_time(page, wrong)
        page.focus("#map")
        shows(page, "#notices", "That is no time")
        assert page.input_value("#moment") == wrong and "time=2026-07-13T12:03:00Z" in page.url
    type_time(page, "2026-01-13 07:00")
    page.wait_for_url(re.compile("time=2026-01-13T13:00:00Z"))
    shows(page, "#zone", "CST")
    shows_no(page, "#notices", "That is no time")


def test_the_sliders_range_can_be_narrowed_around_the_time(fleet, page):
    def ends():
        return [int(page.get_attribute("#slider", name)) for name in ("min", "max")]

    open_at(page, fleet, "view=9/0/10.2&time=2026-07-13T12:02:00Z")
    assert ends()[0] < 400_000_000
    page.select_option("#window", "1")
    assert ends() == [START + 120 - 1800, START + 120 + 1800]
    page.locator("#slider").fill(str(START + 240))
    paints(page, "points", 10.4, 0, "point")
    assert ends() == [START + 120 - 1800, START + 120 + 1800]


def test_no_control_of_the_time_covers_another(fleet, page):
    open_at(page, fleet, "view=9/0/10.2&time=2026-07-13T12:02:00Z")
    page.wait_for_selector("#slider")
    found = [
        page.locator(f"#{name}").bounding_box() for name in ("play", "speed", "slider", "window", "moment", "live")
    ]
    boxes = [shapely.box(one["x"], one["y"], one["x"] + one["width"], one["y"] + one["height"]) for one in found]
    assert shapely.union_all(boxes).area == pytest.approx(sum(one.area for one in boxes))
    assert page.evaluate("moment.scrollWidth <= moment.clientWidth")


def test_a_crossing_has_its_time_of_day_and_leads_to_its_place_and_moment(fleet, page):
    open_at(page, fleet, "view=6/40/100")
    row = page.locator("#crossing-list button", has_text="bus entered")
    assert row.locator("time").inner_text() == "2026-07-13\n07:02:00"
    shows(page, "#crossings-zone", "C")
    row.click()
    page.wait_for_url(re.compile("id=bus&time=2026-07-13T12:02:00Z"))
    shows(page, "#feature-state", "Observed 2026-07-13 07:02:00 CDT")
    assert in_view(page, 10.2, 0) and not in_view(page, 11, 0)


def test_the_past_follows_expires_field_fades_the_silent_and_says_whose_the_counts_are(fleet, page):
    open_at(page, fleet, "view=4/0/16&time=2026-07-13T12:00:30Z")
    loads(page, "warning", "island", "cab")
    shows(page, "#counts-note", "of the present")
    assert "Faded" not in page.inner_text("#notices")
    type_time(page, "2026-07-13 10:00")
    shows(page, "#notices", "Faded points had been silent for over 10\N{NO-BREAK SPACE}min")
    assert in_scene(page, "['bus', 'cab'].map((id) => scene.features.points.byId.get(id).silentMs)") == [0, 10_800_000]
    assert "warning" not in loaded(page)
    type_time(page, "2026-07-20 10:00")
    wait_for(lambda: loaded(page) == {"island"})
    page.click("#live")
    shows_no(page, "#counts-note")


def test_search_puts_whole_matches_first_gives_more_and_takes_no_part_for_the_whole(fleet, page):
    open_at(page, fleet, "id=bus")
    shows(page, "#story", "applied")
    page.fill("#wanted", "pacific")
    shows(page, "#matches li:first-child", "ship-99")
    first, height = page.locator("#matches li").first.bounding_box(), page.viewport_size["height"]
    assert page.locator("aside").bounding_box()["y"] < first["y"] < height - first["height"]
    page.click("#matches button:has-text('Show more')")
    wait_for(lambda: page.locator("#matches small").count() == 31)
    find(page, "PACIFIC")
    shows(page, "#feature-id", "ship-99")

    find(page, "van-7")
    shows(page, "#matches", "van-70")
    page.click("#matches button:has-text('Look in the log')")
    shows(page, "#story", "deleted")
    assert page.inner_text("#feature-id") == "van-7"


def test_a_link_opens_where_its_feature_is_now(fleet, page):
    open_at(page, fleet, "view=12/0/10&id=bus")
    wait_for(lambda: in_view(page, 11, 0))
    assert in_scene(page, "scene.view[0]") == 12


def test_pushes_keep_the_legend_the_story_the_shapes_and_the_tooltip_true(fleet, page, lane):
    def at(name, second, x, **properties):
        return event(f"{name}-{lane}", START + second, properties, point(x, lane))

    asked = []
    fleet.produce(*(at(f"rare{n}", 0, n / 50, kind=f"rare {n}") for n in range(7)), at("cart", 0, 0.3))
    fleet.produce(*(event(f"pit-{lane}", START + n, {}, box(-0.3, lane, n / 10 - 0.2, lane + 0.05)) for n in (0, 1)))
    open_at(page, fleet, f"view=9/{lane}/0&colour=kind&id=cart-{lane}")
    shows(page, "#legend", "rare 6")
    shows(page, "#story", "revision 1")
    page.on("request", lambda request: asked.append(request.url))
    fleet.produce(*(at(f"common{n}", 0, -n / 50, kind="common") for n in range(5)), at("cart", 1, 0.35))
    shows(page, "#legend", "common")
    shows(page, "#story", "revision 2")

    if page.viewport_size != PHONE["viewport"]:
        page.mouse.move(*place_of(page, 0.12, lane))
        shows(page, "#tip", "rare")
        fleet.produce(*(at(f"rare{n}", 1, 90) for n in range(7)))
        shows_no(page, "#tip")
    assert not [url for url in asked if "map/features" in url]

    page.evaluate(f"location.hash = 'view=9/{lane}/0&id=pit-{lane}'")
    paints(page, "points", -0.25, lane + 0.025, "chosen")
    fleet.produce(event(f"pit-{lane}", START + 2, op="delete"))
    shows(page, "#story", "deleted")
    for canvas in "points", "shapes":
        paints(page, canvas, -0.25, lane + 0.025, None)
    colours = "new Set(new Uint32Array(document.querySelector('canvas.track').getContext('2d').getImageData(0, 0, 2000, 2000).data.buffer))"  # noqa: E501

    def has_grey_outlines():  # The page drops a deleted feature's track, and loads it again.
        opaque = page.evaluate(f"[...{colours}].filter((pixel) => pixel >>> 24 > 100)")
        return opaque and all(abs((pixel & 255) - (pixel >> 16 & 255)) < 40 for pixel in opaque)

    wait_for(has_grey_outlines)


def test_an_untouched_view_follows_its_van_and_another_origin_gets_pushes(instance, page):
    with Feed() as site:
        site.answer = 200, {"Content-Type": "text/html"}, b"<title>Another origin</title>"
        instance.worker()
        url = serve(instance, "--cors-origins", site.url).url
        instance.produce(event("van", START, {}, point(13.4, 52.5)))
        page.goto(url)
        wait_for(lambda: in_view(page, 13.4, 52.5) and not in_view(page, 13.46, 52.5))
        instance.produce(event("van", START + 300, {}, point(13.46, 52.5)))
        wait_for(lambda: in_view(page, 13.46, 52.5))
        paints(page, "points", 13.46, 52.5, "point")

        page.goto(site.url)
        page.evaluate(
            """(url) => new Promise((resolve) => {
              const stream = new EventSource(`${url}/stream?when=speed>50`);
              stream.onmessage = ({ data }) => (document.title = JSON.parse(data).properties?.speed);
              stream.addEventListener("ready", () => resolve());
            })""",
            url,
        )
        instance.produce(*(event("van", START + 400 + n, {"speed": n}, point(13, 52)) for n in (10, 80)))
        wait_for(lambda: page.title() == "80")

        script = example("http.md", "EventSource(").replace("http://127.0.0.1:8080", url)
        page.evaluate(f"async () => {{ {script}; window.copy = features; }}")
        assert page.evaluate("[...copy.keys()]") == ["van"]
        instance.produce(event("van", START + 500, op="delete"), event("bus", START, {}, point(13, 52)))
        wait_for(lambda: page.evaluate("[...copy.keys()]") == ["bus"])
