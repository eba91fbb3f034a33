// Fences, as dashed outlines with their names.

import { shortened } from "../text.js";
import { Canvas } from "./canvas.js";
import { boxOf, fenceFigureOf, hitOf, nearestCopy, spansAt } from "./figures.js";

const MARGIN_PX = 128;
const NAMED_PX = 24; // A narrower fence has no name.
const ROOMY_PX = 120; // A fence with this much room in view has its name inside.

export class Fences {
  shown = [];
  #chosen = null;

  constructor(map) {
    this.canvas = new Canvas(map, "fences", 420, (pen) => this.#paint(pen), MARGIN_PX);
  }

  /** Takes GeoJSON Features. A Point is the centre of a circle, whose radius is a property. */
  show(fences) {
    if (!fences.length && !this.shown.length) return;
    this.shown = fences.map(({ id, geometry, properties }) => ({
      id,
      name: shortened(String(properties?.name ?? id), 32),
      figure: fenceFigureOf(geometry, Number(properties?.radius)),
    }));
    this.canvas.redraw();
  }

  choose(id) {
    this.#chosen = id;
    this.canvas.redraw();
  }

  /** The fences at a position, each with its `hit` and its `caption`. */
  at(x, y, reach) {
    return this.shown
      .map(({ id, name, figure }) => ({ id, isFence: true, hit: hitOf(figure, x, y, reach), caption: `Fence ${name}` }))
      .filter(({ hit }) => hit);
  }

  #paint(pen) {
    const colour = pen.colour("fence");
    pen.context.setLineDash([5, 5]);
    for (const { id, figure } of this.shown)
      pen.shape(figure, colour, ...(id === this.#chosen ? [3, 0.2] : [1.5, 0.07]));
    pen.context.setLineDash([]);
    for (const { name, figure } of this.shown.filter(({ figure }) => figure.length)) {
      const [left, , right, bottom] = boxOf(figure);
      if ((right - left) * pen.scale <= NAMED_PX) continue;
      const place = roomyPlace(figure, pen) ?? [(left + right) / 2, bottom + 10 / pen.scale];
      pen.at(...place, (x, y) => pen.label(name, x, y, colour, 600));
    }
  }
}

/** The middle of the widest stretch of a figure that is in view, or null if that has no room for a name. */
function roomyPlace(figure, { left, top, width, height, scale }) {
  const [viewTop, viewBottom] = [(top + MARGIN_PX) / scale, (top + height - MARGIN_PX) / scale];
  let [best, widest] = [null, ROOMY_PX / scale];
  for (const part of figure) {
    const [upper, lower] = [Math.max(part.box[1], viewTop), Math.min(part.box[3], viewBottom)];
    const middle = nearestCopy((left + width / 2) / scale, (part.box[0] + part.box[2]) / 2);
    const reach = (width / 2 - MARGIN_PX) / scale;
    for (const y of upper < lower ? [0.5, 0.3, 0.7].map((share) => upper + share * (lower - upper)) : []) {
      for (const span of spansAt(part, y)) {
        const [from, to] = [Math.max(span[0], middle - reach), Math.min(span[1], middle + reach)];
        if (to - from > 1.01 * widest) [best, widest] = [[(from + to) / 2, y], to - from];
      }
    }
  }
  return best;
}
