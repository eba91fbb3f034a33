// The map: its layers, what part of the world is in view, and picking a feature with a pointer or the keyboard.

import { byId } from "../text.js";
import { Background } from "./background.js";
import { Features } from "./features.js";
import { Fences } from "./fences.js";
import { boxOf, nearestCopy, project } from "./figures.js";
import { Track } from "./track.js";

const REACH_PX = matchMedia("(pointer: coarse)").matches ? 18 : 9;
const KEYBOARD_REACH_PX = 60; // An arrow key moves the map by 80 pixels.
const POINT_ZOOM = 11;
const ALL_ZOOM = 15; // The nearest that showing all goes.

export class Scene {
  isPlaced = false; // Whether the user or the address has chosen the view. Until then it follows the data.
  #loaded = null;

  /** `onPick` is given the ids at the place that was picked, the likeliest first. */
  constructor(element, onPick) {
    // The canvases are drawn for the zoom that Leaflet reports, which during its animation is not the one on screen.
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

    map.on("click", ({ latlng }) => onPick(this.#at(latlng, REACH_PX)));
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target === element) {
        event.preventDefault();
        onPick(this.#at(map.getCenter(), KEYBOARD_REACH_PX));
      }
    });
    map.on(
      "mousemove mouseout",
      L.Util.throttle((event) => this.#hover(event), 60),
    );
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

  set view([zoom, latitude, longitude]) {
    this.isPlaced = true;
    this.map.setView([latitude, longitude], zoom, { animate: false });
  }

  /** The box to load, or null for the world. It has room around the view, so that a small move keeps it. */
  get bbox() {
    const [bounds, zoom] = [this.map.getBounds(), this.map.getZoom()];
    if (this.#loaded?.zoom !== zoom || !this.#loaded.bounds.contains(bounds))
      this.#loaded = { zoom, bounds: bounds.pad(0.15) };
    const [west, south, east, north] = this.#loaded.bounds.toBBoxString().split(",").map(Number);
    if (east - west >= 360 && south < -85 && north > 85) return null;
    const sides =
      east - west >= 360 ? [-180, 180] : [west, east].map((side) => L.Util.wrapNum(side, [-180, 180], true));
    // What is nearer to a pole than the map reaches is drawn at its edge.
    return [sides[0], south < -85 ? -90 : Math.min(south, 85), sides[1], north > 85 ? 90 : Math.max(north, -85)].join(
      ",",
    );
  }

  /** West above east crosses the antimeridian. */
  showBbox([west, south, east, north]) {
    this.#fit([...project([west, north]), ...project([east < west ? east + 360 : east, south])], ALL_ZOOM);
  }

  showLoaded() {
    if (this.features.figure.length) this.#fit(boxOf(this.features.figure), ALL_ZOOM);
  }

  /** A point is shown at the present zoom, if that is near enough. */
  showFigure(figure) {
    if (!figure.length) return;
    this.isPlaced = true;
    const box = boxOf(figure);
    this.#fit(box, box[0] === box[2] && box[1] === box[3] ? Math.max(POINT_ZOOM, this.map.getZoom()) : 17);
  }

  centreOn(figure) {
    if (!figure.length) return;
    const [left, top, right, bottom] = boxOf(figure);
    this.map.panTo(this.#nearView([(left + right) / 2, (top + bottom) / 2]), { duration: 0.9, easeLinearity: 1 });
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

  #at({ lat, lng }, reachPx) {
    return this.features.at(...project([lng, lat]), reachPx / 2 ** this.map.getZoom());
  }

  #hover({ type, latlng, containerPoint }) {
    const [id] = type === "mousemove" ? this.#at(latlng, REACH_PX) : [];
    this.map.getContainer().classList.toggle("over-feature", id !== undefined);
    const tip = Object.assign(byId("tip"), {
      hidden: id === undefined,
      textContent: id && this.features.captionOf(id),
    });
    if (id !== undefined) tip.style.translate = `${containerPoint.x + 14}px ${containerPoint.y + 14}px`;
  }
}
