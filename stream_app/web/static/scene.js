// What is drawn: the background, every feature, and the chosen feature's trail.

import { Points } from "./points.js";

const SHAPE = { color: "#34b59a", weight: 1, fillOpacity: 0.18 };
const CHOSEN = { color: "#fbbf24", weight: 2, fillOpacity: 0.25 };
const TRAIL = { color: "#fbbf24", weight: 2, opacity: 0.9, interactive: false, pane: "trail" };

export class Scene {
  ids = new Set(); // Including the features that have no geometry.
  #shapes = new Map();
  #chosen = null;

  /** `onChoose` is given the id of the feature that was clicked. */
  constructor(element, onChoose) {
    // Points are drawn for the zoom that Leaflet reports, which during its animation is not the one on screen.
    const options = { preferCanvas: true, zoomAnimation: false, zoomSnap: 0.25, minZoom: 1, maxZoom: 21 };
    const map = (this.map = L.map(element, { ...options, zoomControl: false }).setView([20, 0], 2));
    map.attributionControl.setPrefix("Leaflet");
    L.control.zoom({ position: "bottomright" }).addTo(map);
    L.control.scale({ imperial: false, maxWidth: 160 }).addTo(map);
    this.background = new Graticule().addTo(map);
    this.points = new Points(map);
    // Above the points, and letting clicks through to what is beneath.
    Object.assign(map.createPane("trail").style, { zIndex: 620, pointerEvents: "none" });
    this.trail = L.featureGroup().addTo(map);
    this.shapes = L.featureGroup().addTo(map);
    // A click on a shape goes on to the map, where a point above the shape wins.
    map.on("click", (event) => {
      const id = this.points.near(event.containerPoint) ?? event.originalEvent.shapeId;
      if (id !== undefined) onChoose(id);
    });
    const hover = (event) => element.classList.toggle("over-feature", this.points.near(event.containerPoint) !== null);
    map.on("mousemove", L.Util.throttle(hover, 80));
  }

  setBackground(tileUrl, credit) {
    if (tileUrl) {
      this.background.remove();
      L.tileLayer(tileUrl, { maxZoom: 21, maxNativeZoom: 19 }).addTo(this.map);
    }
    // Leaflet takes a credit as HTML.
    const asHtml = Object.assign(document.createElement("span"), { textContent: credit }).innerHTML;
    if (credit) this.map.attributionControl.addAttribution(asHtml);
  }

  /** An undefined geometry deletes. */
  put(id, geometry, glide) {
    if (geometry === undefined) this.ids.delete(id);
    else this.ids.add(id);
    if (this.#shapes.has(id)) this.shapes.removeLayer(this.#shapes.get(id));
    this.#shapes.delete(id);
    if (geometry?.type === "Point") return this.points.put(id, geometry.coordinates, glide);
    this.points.remove(id);
    if (!geometry) return;
    const shape = shapeOf(geometry, id === this.#chosen ? CHOSEN : SHAPE);
    shape.on("click", (event) => (event.originalEvent.shapeId = id));
    this.#shapes.set(id, shape);
    this.shapes.addLayer(shape);
  }

  clear() {
    for (const id of this.ids) this.put(id, undefined);
  }

  choose(id) {
    this.#shapes.get(this.#chosen)?.setStyle(SHAPE);
    this.#shapes.get(id)?.setStyle(CHOSEN);
    this.#chosen = this.points.chosen = id;
    this.trail.clearLayers();
    this.points.redraw();
  }

  /** The geometries of the chosen feature's revisions, oldest first. Null, as after a delete, breaks the line. */
  showTrail(geometries) {
    this.trail.clearLayers();
    const lines = [[]];
    for (const geometry of geometries) {
      if (geometry?.type !== "Point") {
        lines.push([]);
        if (geometry) shapeOf(geometry, { ...TRAIL, weight: 1, dashArray: "3 4", fill: false }).addTo(this.trail);
        continue;
      }
      const [longitude, latitude] = geometry.coordinates;
      if (Math.abs(longitude - lines.at(-1).at(-1)?.[1]) > 180) lines.push([]);
      lines.at(-1).push([latitude, longitude]);
      L.circleMarker([latitude, longitude], { ...TRAIL, radius: 1.5, fillOpacity: 1 }).addTo(this.trail);
    }
    L.polyline(lines.filter((line) => line.length > 1), TRAIL).addTo(this.trail);
  }

  goTo(id) {
    const place = this.points.latLng(id);
    if (place) this.map.setView(place, Math.max(this.map.getZoom(), 11));
    else this.#fit(this.#shapes.get(id)?.getBounds());
  }

  /** Of many points the outermost 1% on each side are left out, so that a few outliers do not shrink the rest. */
  showAll() {
    const bounds = this.shapes.getBounds();
    const points = [...this.points.byId.values()];
    if (points.length) {
      const skipped = points.length > 1000 ? Math.floor(points.length / 100) : 0;
      const [xs, ys] = ["x", "y"].map((axis) => Float64Array.from(points, (point) => point[axis]).sort());
      for (const index of [skipped, -1 - skipped]) bounds.extend(this.map.unproject([xs.at(index), ys.at(index)], 0));
    }
    return this.#fit(bounds);
  }

  #fit(bounds) {
    if (bounds?.isValid()) this.map.fitBounds(bounds, { padding: [40, 40], maxZoom: 17, animate: false });
    return bounds?.isValid();
  }
}

function shapeOf(geometry, style) {
  const pointToLayer = (_, place) => L.circleMarker(place, { ...style, radius: 4 });
  return L.geoJSON(geometry, { ...style, pointToLayer });
}

/** Meridians and parallels with their degrees, for a map that has no tiles. */
const Graticule = L.Layer.extend({
  onAdd(map) {
    this.canvas = L.DomUtil.create("canvas", "points", map.getPane("tilePane"));
    this.draw();
  },
  onRemove() {
    this.canvas.remove();
  },
  getEvents() {
    return { move: this.draw, zoom: this.draw, resize: this.draw };
  },
  draw() {
    const { canvas, _map: map } = this;
    const { x: width, y: height } = map.getSize();
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "10px system-ui, sans-serif";

    const least = (360 / 256 / 2 ** map.getZoom()) * 110; // The degrees in 110 pixels.
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = least > 20 ? 30 : [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
    const marks = (from, to) => {
      const first = Math.ceil(from / step);
      return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
    };
    const line = (rectangle, degrees, sides, x, y) => {
      context.fillStyle = "#16233a";
      context.fillRect(...rectangle);
      context.fillStyle = "#5d7190";
      context.fillText(`${+Math.abs(degrees).toFixed(6)}°${degrees ? sides[+(degrees > 0)] : ""}`, x, y);
    };
    const bounds = map.getBounds();
    for (const longitude of marks(Math.max(-180, bounds.getWest()), Math.min(180, bounds.getEast()))) {
      const { x } = map.latLngToContainerPoint([0, longitude]);
      line([x, 0, 1, height], longitude, "WE", x + 5, 14);
    }
    for (const latitude of marks(Math.max(-85, bounds.getSouth()), Math.min(85, bounds.getNorth()))) {
      const { y } = map.latLngToContainerPoint([latitude, 0]);
      line([0, y, width, 1], latitude, "SN", 6, y - 4);
    }
  },
});
