// The map: its layers, what part of the world is in view, and picking something with a pointer or the keyboard.

import { byId } from "../text.js";
import { Background } from "./background.js";
import { Features } from "./features.js";
import { Fences } from "./fences.js";
import { boxOf, byHit, nearestCopy, partOf, project } from "./figures.js";
import { Track } from "./track.js";

const REACH_PX = matchMedia("(pointer: coarse)").matches ? 18 : 9;
const KEYBOARD_REACH_PX = 60; // An arrow key moves the map by 80 pixels.
const POINT_ZOOM = 11;
const ALL_ZOOM = 15; // The highest zoom that "Show all" uses.

export class Scene {
  isPlaced = false; // True once the user or the URL has set the view. Until then the view follows the data.
  #loaded = null;
  #pointer = null; // The last event of a pointer that is over the map.

  /** `onPick` receives the features and fences at the picked position, best match first, and the track's fix there. */
  constructor(element, onPick) {
    // Zoom animation is off, because during it Leaflet reports a zoom that differs from the one on screen.
    const options = { zoomAnimation: false, zoomSnap: 0.25, minZoom: 0, maxZoom: 21, zoomControl: false };
    const map = (this.map = L.map(element, options).setView([25, 0], 2));
    map.attributionControl.setPrefix("Leaflet");
    L.control.zoom({ position: "bottomright" }).addTo(map);
    L.control.scale({ imperial: false, maxWidth: 120 }).addTo(map);
    this.background = new Background(map);
    this.features = new Features(map);
    this.fences = new Fences(map);
    this.track = new Track(map);
    new ResizeObserver(() => map.invalidateSize({ animate: false })).observe(element);

    const pickAt = (latlng, reachPx) => {
      const { things, fix } = this.#at(latlng, reachPx);
      onPick(
        things.map(({ id, isFence }) => ({ id, isFence })),
        fix,
      );
    };
    map.on("click", ({ latlng }) => pickAt(latlng, REACH_PX));
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target === element) {
        event.preventDefault();
        pickAt(map.getCenter(), KEYBOARD_REACH_PX);
      }
    });
    const hover = L.Util.throttle(() => this.#hover(), 60);
    map.on("mousemove mouseout", (event) => {
      this.#pointer = event.type === "mousemove" ? event : null;
      hover();
    });
    map.on("moveend", hover);
    for (const gesture of ["pointerdown", "wheel", "keydown"]) {
      element.addEventListener(gesture, () => (this.isPlaced = true), { capture: true, passive: true });
    }
  }

  /** Zoom, latitude and longitude, to about a pixel. */
  get view() {
    const [zoom, { lat, lng }] = [this.map.getZoom(), this.map.getCenter().wrap()];
    const digits = Math.ceil(zoom * Math.log10(2)) + 1;
    return [+zoom.toFixed(2), +lat.toFixed(digits), +lng.toFixed(digits)];
  }

  /** Null leaves the view as it is. */
  set view(view) {
    this.isPlaced ||= view !== null;
    if (view) this.map.setView(view.slice(1), view[0], { animate: false });
  }

  /** Changes the loaded features, as `Features.apply` does. The tooltip's feature may be among them. */
  apply(rows, glides) {
    this.features.apply(rows, glides);
    this.#hover();
  }

  /** The box to load, or null for the whole world. It is larger than the view, so that a small pan needs no reload. */
  get bbox() {
    const [bounds, zoom] = [this.map.getBounds(), this.map.getZoom()];
    if (this.#loaded?.zoom !== zoom || !this.#loaded.bounds.contains(bounds))
      this.#loaded = { zoom, bounds: bounds.pad(0.15) };
    const [west, south, east, north] = this.#loaded.bounds.toBBoxString().split(",").map(Number);
    if (east - west >= 360 && south < -85 && north > 85) return null;
    const sides =
      east - west >= 360 ? [-180, 180] : [west, east].map((side) => L.Util.wrapNum(side, [-180, 180], true));
    // Features beyond Web Mercator's range are drawn at the map's edge, so the box extends to the pole.
    return [sides[0], south < -85 ? -90 : Math.min(south, 85), sides[1], north > 85 ? 90 : Math.max(north, -85)].join(
      ",",
    );
  }

  /** Fits the view to a box. A west greater than the east means that the box crosses the antimeridian. */
  showBbox(bbox) {
    this.#fit(partOfBbox(bbox).box, ALL_ZOOM);
  }

  showPlace(bbox) {
    this.showFigure([partOfBbox(bbox)]);
  }

  hasInView(bbox) {
    return this.#contains(partOfBbox(bbox).box);
  }

  /** Moves to a figure if `when` is true, and with "if out of view" only pans to one that is not in view. */
  goTo(figure, when) {
    if (when === true) this.showFigure(figure);
    else if (when && figure.length && !this.#contains(boxOf(figure), "intersects")) this.centreOn(figure, false);
  }

  showLoaded() {
    if (this.features.figure.length) this.#fit(boxOf(this.features.figure), ALL_ZOOM);
  }

  /** Fits the view to a figure. For a single point it keeps the current zoom, if that is at least POINT_ZOOM. */
  showFigure(figure) {
    if (!figure.length) return;
    this.isPlaced = true;
    const box = boxOf(figure);
    this.#fit(box, box[0] === box[2] && box[1] === box[3] ? Math.max(POINT_ZOOM, this.map.getZoom()) : 17);
  }

  centreOn(figure, animate = true) {
    if (!figure.length) return;
    const [left, top, right, bottom] = boxOf(figure);
    const centre = this.#nearView([(left + right) / 2, (top + bottom) / 2]);
    this.map.panTo(centre, { animate: animate && undefined, duration: 0.9, easeLinearity: 1 });
  }

  #contains([left, top, right, bottom], test = "contains") {
    const { map } = this;
    const shift = nearestCopy((left + right) / 2, map.project(map.getCenter(), 0).x) - (left + right) / 2;
    return map.getBounds()[test]([map.unproject([left + shift, top], 0), map.unproject([right + shift, bottom], 0)]);
  }

  #nearView([x, y]) {
    const middle = this.map.project(this.map.getCenter(), 0).x;
    return this.map.unproject([nearestCopy(x, middle), y], 0);
  }

  #fit([left, top, right, bottom], maxZoom) {
    const corners = [this.map.unproject([left, top], 0), this.map.unproject([right, bottom], 0)];
    const padding = this.map.getSize().multiplyBy(0.1);
    this.map.fitBounds(corners, { padding, maxZoom, animate: false });
  }

  /** The track comes before other features, which often lie on it, but not before the feature that it belongs to. */
  #at({ lat, lng }, reachPx) {
    const place = [...project([lng, lat]), reachPx / 2 ** this.map.getZoom()];
    const things = [...this.features.at(...place), ...this.fences.at(...place)];
    things.sort((one, other) => byHit(one.hit, other.hit));
    const isOnChosen = things.some(({ id, isFence }) => !isFence && id === this.features.chosenId);
    return { things, fix: isOnChosen ? null : this.track.at(...place) };
  }

  #hover() {
    const point = this.#pointer?.containerPoint;
    const { things = [], fix } = point ? this.#at(this.map.containerPointToLatLng(point), REACH_PX) : {};
    const caption = (fix ?? things[0])?.caption;
    this.map.getContainer().classList.toggle("over-feature", caption !== undefined);
    const tip = Object.assign(byId("tip"), { hidden: caption === undefined, textContent: caption ?? "" });
    if (point) tip.style.translate = `${point.x + 14}px ${point.y + 14}px`;
  }
}

const partOfBbox = ([west, south, east, north]) =>
  partOf("line", [[...project([west, north]), ...project([east < west ? east + 360 : east, south])]]);
