// The base map: Natural Earth's countries and a graticule, and over those any configured tiles.

import { element } from "../text.js";
import { Canvas } from "./canvas.js";
import { nearestCopy, partOf, project, sizeOf, WORLD } from "./figures.js";

const MARGIN_PX = 128;
const TILES_AGAIN_MS = 10_000;

export class Background {
  countries = [];

  constructor(map) {
    this.map = map;
    this.canvas = new Canvas(map, "background", 100, (pen) => this.#paint(pen), MARGIN_PX);
    map.attributionControl.addAttribution("Natural Earth");
    this.#load();
  }

  /** After each load, `onFailing` receives whether every requested tile failed. */
  addTiles(url, onFailing) {
    const tiles = L.tileLayer(url, { maxZoom: 21, maxNativeZoom: 19 });
    let [loaded, failed, again] = [0, 0, null];
    tiles.on({
      loading: () => ([loaded, failed] = [0, 0]),
      tileload: () => loaded++,
      tileerror: () => failed++,
      load: () => {
        const isFailing = failed > 0 && loaded === 0;
        onFailing(isFailing);
        clearTimeout(again);
        if (isFailing) again = setTimeout(() => tiles.remove().addTo(this.map), TILES_AGAIN_MS);
      },
    });
    tiles.addTo(this.map);
  }

  addCredit(text) {
    this.map.attributionControl.addAttribution(element("span", "", text).innerHTML); // Escaped: Leaflet expects HTML.
  }

  async #load() {
    try {
      this.countries = countriesOf(await (await fetch("static/natural-earth/countries-50m.json")).json());
      this.canvas.redraw();
    } catch {
      setTimeout(() => this.#load(), TILES_AGAIN_MS);
    }
  }

  #paint(pen) {
    const { context } = pen;
    // These coastlines are accurate to a few kilometres. They fade at high zoom, or ships would appear on land.
    const globalAlpha = Math.max(0.3, Math.min(1, (12 - this.map.getZoom()) / 4));
    pen.set({ globalAlpha, fillStyle: pen.colour("land"), strokeStyle: pen.colour("coast"), lineWidth: 0.75 });
    for (const part of this.countries.flatMap((country) => country.figure)) {
      pen.trace(part, () => {
        context.fill("evenodd");
        context.stroke();
      });
    }
    context.globalAlpha = 1;
    this.#paintGraticule(pen);
    for (const { name, centre, size } of this.countries) {
      if (Math.sqrt(size) * pen.scale > 30 + 4 * name.length)
        pen.at(...centre, (x, y) => pen.label(name, x, y, pen.colour("faint")));
    }
  }

  #paintGraticule(pen) {
    const least = (360 / WORLD / pen.scale) * 150; // The degrees in 150 pixels.
    const decade = 10 ** Math.floor(Math.log10(least));
    const step =
      least > 20
        ? 30 * Math.ceil(least / 45)
        : [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
    const marks = (from, to) => {
      const first = Math.ceil(from / step);
      return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
    };
    const line = (rectangle, degrees, sides, x, y) => {
      pen.context.fillStyle = pen.colour("grid");
      pen.context.fillRect(...rectangle);
      pen.set({ fillStyle: pen.colour("faint"), font: "10px system-ui, sans-serif", textAlign: "left" });
      pen.context.fillText(`${+Math.abs(degrees).toFixed(6)}°${degrees % 180 ? sides[+(degrees > 0)] : ""}`, x, y);
      pen.set({ textAlign: "center" });
    };
    const bounds = this.map.getBounds().pad(0.2);
    for (const longitude of marks(bounds.getWest(), bounds.getEast())) {
      const x = Math.round(project([longitude, 0])[0] * pen.scale - pen.left);
      line([x, 0, 1, pen.height], L.Util.wrapNum(longitude, [-180, 180]), "WE", x + 4, MARGIN_PX + 8);
    }
    for (const latitude of marks(Math.max(-85, bounds.getSouth()), Math.min(85, bounds.getNorth()))) {
      const y = Math.round(project([0, latitude])[1] * pen.scale - pen.top);
      line([0, y, pen.width, 1], latitude, "SN", MARGIN_PX + 4, y - 7);
    }
  }
}

/** Decodes the countries from TopoJSON, largest first. A ring lists shared arcs, and an arc is delta-encoded. */
function countriesOf({ arcs, objects, transform: { scale, translate } }) {
  const lines = arcs.map((steps) => {
    let [x, y] = [0, 0];
    return steps.map(([east, north]) =>
      project([(x += east) * scale[0] + translate[0], (y += north) * scale[1] + translate[1]]),
    );
  });
  const ringOf = (numbers) =>
    unbroken(numbers.flatMap((number) => (number < 0 ? lines[~number].toReversed() : lines[number])));
  const countries = objects.countries.geometries.map(({ type, arcs, properties }) => {
    const figure = (type === "Polygon" ? [arcs] : arcs).map((rings) => partOf("area", rings.map(ringOf)));
    const main = figure.reduce((one, other) => (sizeOf(one) > sizeOf(other) ? one : other));
    return { name: properties.name, figure, centre: centroidOf(main.paths[0]), size: sizeOf(main) };
  });
  return countries.sort((one, other) => other.size - one.size);
}

/** Makes a ring continuous on the plane. Some cross the antimeridian, and Antarctica's goes round the pole. */
function unbroken(places) {
  let last = places[0][0];
  const path = places.flatMap(([x, y]) => [(last = nearestCopy(x, last)), y]);
  if (Math.abs(last - path[0]) > WORLD / 2) path.push(last, WORLD, path[0], WORLD);
  return Float64Array.from(path);
}

function centroidOf(path) {
  let [x, y, area] = [0, 0, 0];
  for (let at = 0; at < path.length; at += 2) {
    const next = (at + 2) % path.length;
    const cross = path[at] * path[next + 1] - path[next] * path[at + 1];
    [x, y, area] = [x + (path[at] + path[next]) * cross, y + (path[at + 1] + path[next + 1]) * cross, area + cross];
  }
  return [x / (3 * area), y / (3 * area)];
}
