"""The time slider and a feature's track."""

import re

import pytest

from tests.browser.support import in_scene, in_view, loaded, loads, on_both, paints, shows
from tests.operate.support import START
from tests.support.instance import wait_for

pytestmark = pytest.mark.long


@on_both
def test_the_slider_shows_the_map_as_it_was_and_the_address_keeps_the_time(served, page):
    page.goto(f"{served.url}/#view=9/47/8.2&id=bus")
    shows(page, "#track-late", "1 position came late")  # The archive has it all.
    page.locator("#slider").fill(str(START + 70))
    paints(page, "points", 8.1, 47, "point")
    paints(page, "points", 8.4, 47, None)
    assert loaded(page) == {"bus", "gone"}
    shows(page, "#properties", "89014103211118510720")

    page.fill("#moment", "2026-07-13 12:02:10")
    page.press("#moment", "Enter")
    page.wait_for_url(re.compile("&time=2026-07-13T12:02:10Z"))
    page.reload()
    shows(page, "#feature-state", "Observed 2026-07-13 12:02:00 UTC")  # The late upload, which no revision has.
    paints(page, "points", 8.2, 47, "point")
    assert loaded(page) == {"bus"}

    page.click("#live")
    shows(page, "#feature-state", "Revision 4")
    paints(page, "points", 8.4, 47, "point")
    page.wait_for_url(re.compile("id=bus$"))


def test_playing_goes_through_the_past_and_ends_in_the_present(served, page):
    page.goto(f"{served.url}/#view=9/47/8.2&id=bus")
    shows(page, "#track-late", "came late")
    page.select_option("#speed", "10")
    page.click("#play")
    loads(page, "gone")
    page.select_option("#speed", "600")
    page.wait_for_selector("#live[aria-pressed=true]")
    wait_for(lambda: loaded(page) == {"bus"})


def test_a_track_is_whole_and_its_late_upload_is_marked(served, page):
    page.goto(f"{served.url}/#id=bus")
    shows(page, "#track-note", "5 positions since 2026-07-13 12:00:00 UTC")
    shows(page, "#story .stale", "would have kept it")
    page.click("#whole-track")
    fixes = in_scene(page, "scene.track.fixes.map(({ geometry, late }) => [geometry.coordinates[0], late])")
    assert fixes == [[8, False], [8.1, False], [8.2, True], [8.3, False], [8.4, False]]
    paints(page, "track", 8.05, 47, "chosen")
    paints(page, "track", 8.25, 47, "late")


def test_a_past_time_comes_into_view(served, page):
    page.goto(f"{served.url}/#time=2026-07-13T14:00:30+02:00")
    loads(page, "gone", "reef")
    wait_for(lambda: in_view(page, 8.2, 47.1) and in_view(page, 180, -16.5) and not in_view(page, -60, 0))
    page.wait_for_selector("#slider")  # The field is filled once the archive's range has come.
    assert page.input_value("#moment") == "2026-07-13 12:00:30"
