// The loaded features: drawing them, highlighting the chosen one, and hit testing.

import { shortened, shortId, span } from "../text.js";
import { Canvas } from "./canvas.js";
import { Colouring, textOf } from "./colouring.js";
import { figureOf, hitOf, partOf } from "./figures.js";
import { Points } from "./points.js";

export class Features {
  shapes = new Map(); // By id, the `figure` and `value` of each feature that is not a single point.
  colouring = new Colouring();
  #chosen = { id: null, figure: [] };

  constructor(map) {
    this.points = new Points(map, this.colouring, (pen) => this.#paintOver(pen));
    this.canvas = new Canvas(map, "shapes", 410, (pen) => this.#paintShapes(pen), 128);
  }

  get size() {
    return this.points.byId.size + this.shapes.size;
  }

  get chosenId() {
    return this.#chosen.id;
  }

  /** One figure that contains all loaded features. */
  get figure() {
    const points = [...this.points.byId.values()].map(({ x, y }) => partOf("point", [[x, y]]));
    return [...points, ...[...this.shapes.values()].flatMap(({ figure }) => figure)];
  }

  /** Rows for `apply` that drop each loaded feature which these rows do not list. */
  absentFrom(rows) {
    const listed = new Set(rows.map(([id]) => id));
    return [...this.points.byId.keys(), ...this.shapes.keys()].filter((id) => !listed.has(id)).map((id) => [id]);
  }

  /** A row is [id, geometry, value], perhaps with the milliseconds of a long silence. No geometry drops the feature. */
  apply(rows, glides) {
    let shapesChanged = false;
    for (const [id, geometry, value = null, silentMs = 0] of rows) {
      const isPoint = geometry?.type === "Point" && geometry.coordinates.length > 0;
      if (isPoint) this.points.put(id, geometry.coordinates, { value, silentMs }, glides);
      else this.points.byId.delete(id);
      if (geometry && !isPoint) shapesChanged = this.shapes.set(id, { figure: figureOf(geometry), value });
      else if (this.shapes.delete(id)) shapesChanged = true;
    }
    const recoloured = this.colouring.fit(
      [...this.points.byId.values(), ...this.shapes.values()].map(({ value }) => value),
    );
    if (shapesChanged || recoloured) this.canvas.redraw();
    this.points.canvas.redraw();
  }

  /** Highlights a feature. `geometry` is used if the feature is not loaded, as when the server sent a sample. */
  choose(id, geometry) {
    this.#chosen = { id, figure: figureOf(geometry) };
    this.points.canvas.redraw();
  }

  /** The features at a position, each with its `hit` and its `caption`. */
  at(x, y, reach) {
    const points = this.points.near(x, y, reach).map(([id, distance]) => ({ id, hit: [0, distance] }));
    const shapes = [...this.shapes].map(([id, { figure }]) => ({ id, hit: hitOf(figure, x, y, reach) }));
    return [...points, ...shapes.filter(({ hit }) => hit)].map((one) => ({ ...one, caption: this.#captionOf(one.id) }));
  }

  /** The feature's id, the value that decides its colour, and any long silence. */
  #captionOf(id) {
    const { value, silentMs } = this.points.byId.get(id) ?? this.shapes.get(id);
    const parts = [shortId(id, 60), value !== null && shortened(textOf(value), 40)];
    return [...parts, silentMs && `silent for ${span(silentMs)}`].filter(Boolean).join(" · ");
  }

  #paintShapes(pen) {
    for (const { figure, value } of this.shapes.values()) {
      const name = this.colouring.colourOf(value);
      pen.shape(figure, pen.colour(name ?? "shape"), 1, name ? 0.3 : 0.18);
    }
  }

  #paintOver(pen) {
    const { id, figure } = this.#chosen;
    const colour = pen.colour("chosen");
    const isPoint = figure.length === 1 && figure[0].kind === "point";
    const place = this.points.placeOf(id) ?? (isPoint ? figure[0].box : null);
    if (!this.points.byId.has(id)) pen.shape(this.shapes.get(id)?.figure ?? figure, colour, 2, 0.15);
    if (place) {
      pen.at(place[0], place[1], (x, y) => {
        pen.set({ strokeStyle: colour, lineWidth: 2.5 });
        pen.circle(x, y, 10);
        pen.context.stroke();
        pen.label(shortId(id, 18), x, y - 21, colour, 700);
      });
    }
    for (const dot of this.points.named)
      if (dot.id !== id) pen.label(shortId(dot.id, 18), dot.x, dot.y - 13, pen.colour("quiet"));
  }
}
