// The features that are loaded: how they are drawn, which is chosen, and which are at a place.

import { shortened, shortId } from "../text.js";
import { Canvas } from "./canvas.js";
import { Colouring, textOf } from "./colouring.js";
import { distanceTo, encloses, figureOf, partOf, sizeOf } from "./figures.js";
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

  /** Of all that are loaded. */
  get figure() {
    const points = [...this.points.byId.values()].map(({ x, y }) => partOf("point", [[x, y]]));
    return [...points, ...[...this.shapes.values()].flatMap(({ figure }) => figure)];
  }

  /** The id, and the value that gives it its colour. */
  captionOf(id) {
    const { value } = this.points.byId.get(id) ?? this.shapes.get(id);
    return shortId(id, 60) + (value === null ? "" : ` · ${shortened(textOf(value), 40)}`);
  }

  /** Takes an answer of the server: rows of id, geometry and value, or of an id to drop. `fresh` drops all others. */
  apply({ fresh, changes }, glides) {
    if (!fresh && !changes.length) return;
    const kept = fresh && new Set(changes.map(([id]) => id));
    const gone = kept
      ? [...this.points.byId.keys(), ...this.shapes.keys()].filter((id) => !kept.has(id)).map((id) => [id])
      : [];
    let shapesChanged = false;
    for (const [id, geometry, value = null] of [...gone, ...changes]) {
      const isPoint = geometry?.type === "Point" && geometry.coordinates.length > 0;
      if (isPoint) this.points.put(id, geometry.coordinates, value, glides);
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

  /** The geometry is drawn if the feature is not among those loaded, as when they are thinned. */
  choose(id, geometry) {
    this.#chosen = { id, figure: figureOf(geometry) };
    this.points.canvas.redraw();
  }

  /** The ids at a place, the likeliest to be meant first: points, lines, then areas from the smallest. */
  at(x, y, reach) {
    const found = this.points.near(x, y, reach).map(([id, distance]) => [id, 0, distance]);
    for (const [id, { figure }] of this.shapes) {
      for (const part of figure) {
        const distance = distanceTo(part, x, y, reach);
        if (part.kind !== "area" && distance <= reach) found.push([id, part.kind === "point" ? 0 : 1, distance]);
        else if (distance <= reach / 2 || encloses(part, x, y)) found.push([id, 2, sizeOf(part)]);
      }
    }
    found.sort((one, other) => one[1] - other[1] || one[2] - other[2]);
    return [...new Set(found.map(([id]) => id))];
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
