// The chosen feature's track: a line through its points, which is dashed across a silence, and the outlines of its last shapes.

import { span } from "../text.js";
import { stamped } from "../times.js";
import { Canvas } from "./canvas.js";
import { figureOf, nearestCopy, partOf, project } from "./figures.js";

const OUTLINES_MAX = 12;
const DOTS_APART_PX = 7;

export class Track {
  fixes = [];
  gapMs = Infinity; // A longer silence between two fixes is not drawn as travel.
  #until = Infinity;
  #hasEnded = false;

  constructor(map) {
    this.canvas = new Canvas(map, "track", 430, (pen) => this.#paint(pen), 128);
  }

  /** Takes fixes, oldest first, each with `time`, `geometry` and `late`. A null geometry breaks the line. */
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

  /** Fixes after this time are drawn faintly. Null means the present. */
  showUntil(time) {
    this.#until = time ?? Infinity;
    if (this.fixes.length) this.canvas.redraw();
  }

  /** The outlines of a feature that no longer exists are grey, so that it does not look present. */
  set hasEnded(hasEnded) {
    if (hasEnded !== this.#hasEnded) this.canvas.redraw();
    this.#hasEnded = hasEnded;
  }

  /** The fix at the nearer end of the nearest segment within reach, with a `caption`. Null if there is none. */
  at(x, y, reach) {
    let [found, least] = [null, reach];
    this.fixes.forEach((fix, index) => {
      const before = this.fixes[index - 1];
      if (!fix.place || !before?.place) return;
      const here = L.point(nearestCopy(x, fix.place[0]), y);
      const [from, to] = [L.point(before.place), L.point(fix.place)];
      const distance = L.LineUtil.pointToSegmentDistance(here, from, to);
      if (distance > least) return;
      const nearer = here.distanceTo(from) < here.distanceTo(to) ? before : fix;
      const silence = this.#isGap(before, fix) && `silent for ${span(fix.time - before.time)}`;
      const caption = [stamped(nearer.time), nearer.late && "came late", silence].filter(Boolean).join(" · ");
      [found, least] = [{ time: nearer.time, caption }, distance];
    });
    return found;
  }

  get figure() {
    return this.fixes.flatMap(({ geometry }) => figureOf(geometry));
  }

  #paint(pen) {
    const { context } = pen;
    const colourOf = (late) => pen.colour(late ? "late" : "chosen");
    const outlines = this.fixes.filter(({ geometry, place, time }) => geometry && !place && time <= this.#until);
    context.setLineDash([2, 4]);
    for (const { geometry, late } of outlines.slice(-OUTLINES_MAX - 1, this.#hasEnded ? undefined : -1))
      pen.shape(figureOf(geometry), this.#hasEnded ? pen.colour("other") : colourOf(late), 1, 0);
    for (const { late, ahead, gap, path } of this.#stretches()) {
      const strokeStyle = gap ? pen.colour("other") : colourOf(late);
      pen.set({ strokeStyle, globalAlpha: ahead ? 0.3 : 0.9, lineWidth: gap ? 1.5 : 2 });
      context.setLineDash(gap ? [2, 6] : []);
      pen.trace(partOf("line", [path]), () => context.stroke());
    }
    context.setLineDash([]);
    // A late fix is drawn as a ring, so that it differs by more than colour.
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

  #isGap(before, fix) {
    return fix.time - before.time > this.gapMs;
  }

  /** Groups consecutive segments that have the same style. A segment is late if either of its ends is. */
  #stretches() {
    const stretches = [];
    let open = null;
    this.fixes.forEach((fix, index) => {
      const before = this.fixes[index - 1];
      if (!fix.place || !before?.place) return void (open = null);
      const [late, ahead, gap] = [fix.late || before.late, fix.time > this.#until, this.#isGap(before, fix)];
      if (open?.late !== late || open.ahead !== ahead || open.gap !== gap)
        stretches.push((open = { late, ahead, gap, path: [...before.place] }));
      open.path.push(...fix.place);
    });
    return stretches;
  }
}
