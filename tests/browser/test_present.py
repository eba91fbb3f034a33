"""What the page shows of the present, and how a user gets at it."""

import re

import pytest

from tests.browser.support import (
    MARKUP,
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
    shows,
    shows_no,
)
from tests.operate.support import START
from tests.support.events import event, point
from tests.support.instance import wait_for


def view_is(page, *view):
    return in_scene(page, "scene.view") == pytest.approx(view, abs=0.002)


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_coasts_are_drawn_in_both_schemes_with_no_other_server(served, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{served.url}/#view=4/47/0")
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        paints(page, "background", 4.3, 48.7, "land")
        paints(page, "background", -6.3, 45.7, None)  # The Bay of Biscay.
    shows(page, ".leaflet-control-attribution", "Natural Earth")
    shows(page, ".leaflet-control-attribution", "<b>Credit</b>")
    shows(page, "#verdict", "Many stale")
    assert all(url.startswith(served.url) for url in requested)


@on_both
def test_only_what_is_in_view_is_loaded_until_all_is_shown(served, page):
    page.goto(f"{served.url}/#view=8/55/4.5")
    wait_for(lambda: loaded(page) == {"367379110", "367379250"})
    paints(page, "points", 4, 55, "point")
    page.click("#show-all")
    loads(page, "367379110", "park", "bus", "reef")
    assert in_view(page, 4, 55) and in_view(page, 180, -16.5)


@on_both
def test_search_lists_ids_and_values_in_any_case(served, page):
    page.goto(served.url)
    page.fill("#wanted", "cazador")
    shows(page, "#matches", "name: EL CAZADOR")
    assert sorted(page.locator("#matches span").all_inner_texts()) == ["367379110", "367379250"]
    page.click("#matches button:has-text('Cazadora')")
    shows(page, "#feature-id", "367379250")
    wait_for(lambda: in_view(page, 5, 55) and not in_view(page, 4, 55))

    find(page, "el cazador")  # Enter takes the only whole match.
    shows(page, "#properties", "EL CAZADOR")
    find(page, "no such thing")
    shows(page, "#found", "No living feature and no fence has that")


@on_both
def test_every_shape_can_be_picked_also_under_a_larger_one(served, page):
    page.goto(f"{served.url}/#view=7/50/12")
    loads(page, "park", "pond", "path", MARKUP)
    for place, below, meant in [
        ((12.6, 49.6), 0, "park"),
        ((11.6, 49.55), 0, "pond"),
        ((12.5, 50.4), 6, "path"),
        ((12, 50), 6, MARKUP),
        ((12, 50), 6, "park"),  # The same place again gives what is under it.
    ]:
        pick(page, *place, below=below)
        shows(page, "#feature-id", meant)


def test_the_keyboard_picks_and_closes_and_keeps_its_place(served, page):
    page.goto(f"{served.url}/#view=8/55/4.5")
    loads(page, "367379250")
    page.focus("#map")
    page.keyboard.press("ArrowRight")
    wait_for(lambda: in_scene(page, "scene.map.getCenter().lng") > 4.93)
    page.keyboard.press("Enter")
    shows(page, "#feature-id", "367379250")
    page.keyboard.press("Escape")
    assert page.is_hidden("#feature") and focused(page) == "map"

    page.keyboard.type("/PON")
    shows(page, "#matches mark", "pon")  # A pause between two keys gives a longer list first.
    shows(page, "#matches", "pond")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    shows(page, "#properties", "water")
    assert focused(page) == "feature-id"
    page.press("#close", "Enter")
    assert page.is_hidden("#feature") and focused(page) == "wanted"


@pytest.mark.parametrize("device", [PHONE], ids=["phone"])
def test_a_phone_shows_the_properties_at_once_and_has_room_for_a_finger(served, page):
    page.goto(f"{served.url}/#view=8/55/4.5")
    loads(page, "367379110")
    pick(page, 4, 55)
    shows(page, "#properties", "EL CAZADOR")
    page.wait_for_selector("#slider")
    properties = page.locator("#properties").bounding_box()
    assert properties["y"] + properties["height"] <= PHONE["viewport"]["height"]
    controls = page.locator("button, input, select, .leaflet-bar a").filter(visible=True).all()
    boxes = [control.bounding_box() for control in controls]
    assert len(boxes) > 10 and all(min(box["width"], box["height"]) >= 44 for box in boxes)
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= PHONE["viewport"]["width"] for box in boxes)


def test_a_shape_across_the_antimeridian_is_shown_close_up_and_whole(served, page):
    page.goto(served.url)
    find(page, "reef")
    wait_for(lambda: 2 < in_scene(page, "scene.map.getBounds().getEast() - scene.map.getBounds().getWest()") < 4)
    for longitude in 179.5, 180.5:
        paints(page, "shapes", longitude, -16.5, "shape")


def test_a_delete_and_a_missing_geometry_are_named(served, page):
    page.goto(f"{served.url}/#id=gone")
    shows(page, "#feature-state", "No feature has this id now")
    shows(page, "#story", "revision 1")
    assert page.locator("#story strong").all_inner_texts() == ["deleted", "applied"]
    assert page.is_hidden("#no-geometry")
    find(page, "nowhere")
    shows(page, "#no-geometry", "It has no geometry")


def test_users_text_stays_text_and_the_address_brings_the_same_page_back(served, page):
    page.goto(f"{served.url}/#view=7/50/12")
    page.select_option("#colour", MARKUP)
    page.fill("#wanted", "onerror")
    page.click("#matches button")
    page.wait_for_url(re.compile(r"#view=11/[\d./]+&id=%3Cimg.*&colour=%3Cimg"))
    page.reload()
    shows(page, "#properties dd", MARKUP)
    shows(page, "#legend", MARKUP[:20])
    page.mouse.move(*place_of(page, 12, 50))
    shows(page, "#tip", MARKUP)
    assert page.inner_text("#feature-id") == MARKUP and view_is(page, 11, 50, 12)
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


def test_a_new_address_is_not_lost_to_a_map_that_is_still_moving(served, page):
    page.goto(f"{served.url}/#view=7/50/12")
    loads(page, "park")
    page.wait_for_timeout(1000)  # The page writes its address at once only if it has not just done so.
    in_scene(page, "{ location.hash = 'view=9/47/8'; scene.view = [7, 50, 13] }")
    wait_for(lambda: view_is(page, 9, 47, 8))
    page.wait_for_url(re.compile("#view=9/47/8$"))


def test_a_property_colours_by_kind_or_by_amount(served, page):
    page.goto(f"{served.url}/#view=6/50/6")
    page.select_option("#colour", "kind")
    shows(page, "#legend", "ship")
    assert page.locator("#legend span").all_inner_texts() == ["green", "road", "ship", "water", "no value"]
    paints(page, "points", 4, 55, "kind-1")  # The commonest value has the first colour.
    paints(page, "points", 0, 45, "other")
    page.goto(f"{served.url}/#view=9/49.5/11.6&colour=kind")
    shows_no(page, "#legend", "ship")
    page.goto(f"{served.url}/#view=6/50/6&colour=kind")
    paints(page, "points", 4, 55, "kind-1")

    page.select_option("#colour", "depth")
    shows(page, "#legend", "100 or more")
    paints(page, "points", 0, 45, "ramp-1")
    paints(page, "points", 5.5, 45, "ramp-6")
    page.goto(f"{served.url}/#view=10/45/5.5&colour=depth")
    wait_for(lambda: "gauge-0" not in loaded(page))
    paints(page, "points", 5.5, 45, "ramp-6")  # A colour keeps its meaning among fewer features.


def test_the_chosen_feature_is_followed_until_it_is_deleted(served, page):
    served.produce(event("tram", START, {"door": "shut"}, point(30, 30)))
    page.goto(f"{served.url}/#view=10/30/30&id=tram")
    shows(page, "#properties", "shut")
    page.click("#follow")
    served.produce(event("tram", START + 1, {"door": "open"}, point(32, 30)))
    shows(page, "#properties", "open")
    wait_for(lambda: view_is(page, 10, 30, 32))
    paints(page, "points", 32, 30, "point")

    served.produce(event("tram", START + 2, op="delete"))
    shows(page, "#story", "deleted")
    shows_no(page, "#properties div")
    paints(page, "points", 32, 30, None)


@on_both
def test_fences_are_drawn_and_crossings_are_listed_as_they_happen(served, page):
    van = f"van-{page.viewport_size['width']}"
    page.goto(f"{served.url}/#view=6/40.5/21.5")
    paints(page, "fences", 20.3, 40.7, "fence")
    paints(page, "fences", 22, 40.7, "fence")  # 22 km from the buoy.
    paints(page, "fences", 22, 40.9, None)
    served.produce(event(van, START, {}, point(20.5, 40.5)))
    shows(page, "#crossings", f"{van} entered North depot")
    served.produce(event(van, START + 1, {}, point(22, 40.5)))
    shows(page, "#crossings", f"{van} entered buoy")
    latest = page.locator("#crossing-list span").all_inner_texts()[:3]
    assert latest == [f"{van} entered buoy", f"{van} left North depot", f"{van} entered North depot"]
    page.click("#crossing-list button")
    shows(page, "#feature-id", van)

    page.goto(f"{served.url}/#view=13/40.7/22")
    page.reload()
    paints(page, "fences", 22.005, 40.705, "fence")  # A circle is drawn though its centre is far out of view.


@pytest.mark.long
def test_an_erased_feature_leaves_the_crossings_and_its_track(served, page):
    served.produce(event("cab", START, {}, point(20.5, 40.5)))
    page.goto(f"{served.url}/#id=cab")
    shows(page, "#crossings", "cab entered")
    shows(page, "#track-note", "1 position")
    served.cli("erase", "cab", "--yes")
    shows_no(page, "#crossings li", "cab")
    shows_no(page, "#track")
    # The page loads the track again when the feature goes, and the archive may still have had it then.
    wait_for(lambda: in_scene(page, "scene.track.figure") == [])
