// The chosen feature's track: a line through its points, and the outlines of its last shapes.

import { Canvas } from "./canvas.js";
import { figureOf, nearestCopy, partOf, project } from "./figures.js";

const OUTLINES_MAX = 12;
const DOTS_APART_PX = 7;

export class Track {
  fixes = [];
  #until = Infinity;

  constructor(map) {
    this.canvas = new Canvas(map, "track", 430, (pen) => this.#paint(pen), 128);
  }

  /** Each fix has a `time`, a `geometry` and whether it came `late`, oldest first. A null geometry breaks the line. */
  show(fixes) {
    let last = null;
    this.fixes = fixes.map((fix) => {
      const place =
        fix.geometry?.type === "Point" && fix.geometry.coordinates.length ? project(fix.geometry.coordinates) : null;
      if (place && last) place[0] = nearestCopy(place[0], last[0]);
      return { ...fix, place: (last = place) };
    });
    this.canvas.redraw();
  }

  /** What comes after this time is drawn faintly. Null is the present. */
  showUntil(time) {
    this.#until = time ?? Infinity;
    if (this.fixes.length) this.canvas.redraw();
  }

  get figure() {
    return this.fixes.flatMap(({ geometry }) => figureOf(geometry));
  }

  #paint(pen) {
    const { context } = pen;
    const colourOf = (late) => pen.colour(late ? "late" : "chosen");
    const outlines = this.fixes.filter(({ geometry, place, time }) => geometry && !place && time <= this.#until);
    for (const { geometry, late } of outlines.slice(-OUTLINES_MAX - 1, -1))
      pen.shape(figureOf(geometry), colourOf(late), 0.5, 0);
    for (const { late, ahead, path } of this.#stretches()) {
      pen.set({ strokeStyle: colourOf(late), globalAlpha: ahead ? 0.3 : 0.9, lineWidth: 2 });
      pen.trace(partOf("line", [path]), () => context.stroke());
    }
    // A late fix differs in shape too: it is a ring.
    let last = null;
    for (const { place, late, time } of this.fixes) {
      if (
        !place ||
        (last?.late === late &&
          Math.hypot(place[0] - last.place[0], place[1] - last.place[1]) * pen.scale < DOTS_APART_PX)
      )
        continue;
      last = { place, late };
      pen.set({ strokeStyle: colourOf(late), fillStyle: late ? pen.colour("sea") : colourOf(late), lineWidth: 1.5 });
      context.globalAlpha = time > this.#until ? 0.3 : 1;
      pen.at(...place, (x, y) => {
        pen.circle(x, y, late ? 3 : 2.25);
        context.fill();
        if (late) context.stroke();
      });
    }
  }

  /** Runs of steps that are drawn alike. A step is late if either of its ends is. */
  #stretches() {
    const stretches = [];
    let open = null;
    this.fixes.forEach((fix, index) => {
      const before = this.fixes[index - 1];
      if (!fix.place || !before?.place) return void (open = null);
      const [late, ahead] = [fix.late || before.late, fix.time > this.#until];
      if (open?.late !== late || open.ahead !== ahead)
        stretches.push((open = { late, ahead, path: [...before.place] }));
      open.path.push(...fix.place);
    });
    return stretches;
  }
}
