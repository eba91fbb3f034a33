// Fences, as dashed outlines with their names.

import { shortened } from "../text.js";
import { Canvas } from "./canvas.js";
import { boxOf, circleOf, figureOf } from "./figures.js";

export class Fences {
  shown = [];

  constructor(map) {
    this.canvas = new Canvas(map, "fences", 420, (pen) => this.#paint(pen), 128);
  }

  /** GeoJSON Features. A point is the centre of a circle. */
  show(fences) {
    if (!fences.length && !this.shown.length) return;
    this.shown = fences.map(({ id, geometry, properties }) => ({
      name: shortened(String(properties?.name ?? id), 32),
      figure: figureOf(
        geometry?.type === "Point" ? circleOf(geometry.coordinates, Number(properties.radius)) : geometry,
      ),
    }));
    this.canvas.redraw();
  }

  #paint(pen) {
    const colour = pen.colour("fence");
    pen.context.setLineDash([5, 5]);
    for (const { figure } of this.shown) pen.shape(figure, colour, 1.5, 0.07);
    pen.context.setLineDash([]);
    for (const { name, figure } of this.shown.filter(({ figure }) => figure.length)) {
      const [left, , right, bottom] = boxOf(figure);
      if ((right - left) * pen.scale > 24)
        pen.at((left + right) / 2, bottom, (x, y) => pen.label(name, x, y + 10, colour, 600));
    }
  }
}
