"""Driving the map's page, and reading what its canvases show."""

import pytest

from tests.operate.support import address_of, fetch
from tests.support.instance import wait_for

MARKUP = '<img src=x onerror="window.ran=1">/{é} ?#&'
DESKTOP = {"viewport": {"width": 1440, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}
on_both = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])

_PIXEL = """([name, x, y]) => {
  const canvas = document.querySelector(`canvas.${name}`);
  const { left, top } = canvas.getBoundingClientRect();
  return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
}"""


def serve(instance, *flags):
    """A server with a folder of its own. Its address is in `url`."""
    process = instance.spawn("serve", "--data-dir", instance.folder / f"data-{len(instance.processes)}", *flags)
    process.url = address_of(process)
    return process


def serve_with_past(instance):
    """The address of a server that has every event so far, both in its archive and among its features."""
    instance.settle()
    instance.cli("archive", "--no-follow")
    url = serve(instance, "--archive").url
    wait_for(lambda: fetch(f"{url}/features?limit=1")[0] == 200, what="the server to read the features")
    return url


def in_scene(page, expression):
    return page.evaluate(f"import('./static/page.js').then(({{ scene }}) => {expression})")


def shows(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def shows_no(page, selector, text=None):
    page.locator(selector, has_text=text).first.wait_for(state="hidden")


def loaded(page):
    return set(in_scene(page, "[...scene.features.points.byId.keys(), ...scene.features.shapes.keys()]"))


def loads(page, *ids):
    wait_for(lambda: loaded(page) >= set(ids), what=f"the page to load {ids}")


def in_view(page, longitude, latitude):
    return in_scene(page, f"scene.map.getBounds().contains([{latitude}, {longitude}])")


def place_of(page, longitude, latitude):
    """In the window's pixels."""
    place = in_scene(page, f"scene.map.latLngToContainerPoint([{latitude}, {longitude}])")
    corner = page.locator("#map").bounding_box()
    return corner["x"] + place["x"], corner["y"] + place["y"]


def pick(page, longitude, latitude, *, below=0):
    """With a finger on a phone, and else with the mouse."""
    on_phone = page.viewport_size == PHONE["viewport"]
    if on_phone:
        page.wait_for_timeout(400)  # Two quick taps would zoom.
    x, y = place_of(page, longitude, latitude)
    (page.touchscreen.tap if on_phone else page.mouse.click)(x, y + below)


def find(page, text):
    # The page takes no Enter until its first status has come.
    wait_for(lambda: page.evaluate("document.getElementById('search').onsubmit !== null"), what="the search")
    page.fill("#wanted", text)
    page.press("#wanted", "Enter")


def paints(page, canvas, longitude, latitude, colour):
    """Waits until this canvas has one of the style sheet's colours at a place, however faintly. None is no paint."""
    written = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{colour}')")

    def is_painted():
        *found, alpha = page.evaluate(_PIXEL, [canvas, *place_of(page, longitude, latitude)])
        if colour is None or not alpha:
            return colour is None and not alpha
        # A canvas keeps a faint colour coarsely.
        wanted = bytes.fromhex(written[1:7])
        return all(abs(one - other) <= 4 + 255 / alpha for one, other in zip(found, wanted, strict=True))

    wait_for(is_painted, what=f"{colour} at {longitude}, {latitude} on the canvas of {canvas}")
