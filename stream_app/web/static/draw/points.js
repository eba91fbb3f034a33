// Point features. A point that moves is animated to its new position, and leaves a short tail.

import { Canvas } from "./canvas.js";
import { nearestCopy, project } from "./figures.js";

const GLIDE_MS = 900;
const TAIL_PLACES = 6;
const TAIL_MS = 60_000; // A point that has stood still for this long has no tail.
const DETAIL_MAX = 2000; // With more points in view than this, they are drawn as squares.
const NAMED_MAX = 40; // With at most this many points in view, each is labelled with its id.
const STILL = matchMedia("(prefers-reduced-motion: reduce)");

export class Points {
  // By id. A point glides from fromX and fromY to x and y, starting at `movedAt`. `value` decides its colour,
  // and a `silentMs` above 0 fades it. `tail` has the x and y of its last few places, oldest first.
  byId = new Map();
  #restsAt = 0;

  /** `paintOver` receives the pen after each frame, to draw whatever must move with a point. */
  constructor(map, colouring, paintOver) {
    this.colouring = colouring;
    const paint = (pen) => {
      this.#paint(pen);
      paintOver(pen);
      return performance.now() < this.#restsAt;
    };
    this.canvas = new Canvas(map, "points", 440, paint, 64);
  }

  put(id, coordinates, look, glides) {
    const [x, y] = project(coordinates);
    const [before, now] = [this.byId.get(id), performance.now()];
    if (before?.x === x && before.y === y) return void Object.assign(before, look);
    const point = { x, y, fromX: x, fromY: y, tail: [], movedAt: -Infinity, ...look };
    if (before && glides) {
      const [fromX, fromY] = placeOf(before, now);
      // A point that crosses the antimeridian starts in the neighbouring copy of the world, and loses its tail.
      Object.assign(point, { fromX: nearestCopy(fromX, x), fromY, movedAt: now - (STILL.matches ? GLIDE_MS : 0) });
      const keepsTail = point.fromX === fromX && now - before.movedAt < TAIL_MS;
      point.tail = [...(keepsTail ? before.tail.slice(2 - 2 * TAIL_PLACES) : []), point.fromX, fromY];
      this.#restsAt = point.movedAt + GLIDE_MS;
    }
    this.byId.set(id, point);
  }

  /** Where the point is drawn at this moment of its animation, or null if it is not loaded. */
  placeOf(id) {
    return this.byId.has(id) ? placeOf(this.byId.get(id), performance.now()) : null;
  }

  /** The id and the distance of each point within `reach` of a position. */
  near(x, y, reach) {
    const [found, now] = [[], performance.now()];
    for (const [id, point] of this.byId) {
      const place = placeOf(point, now);
      const distance = Math.hypot(nearestCopy(place[0], x) - x, place[1] - y);
      if (distance <= reach) found.push([id, distance]);
    }
    return found;
  }

  #paint(pen) {
    const [{ context }, now, inView] = [pen, performance.now(), []];
    for (const [id, point] of this.byId) {
      const place = placeOf(point, now);
      pen.at(place[0], place[1], (x, y) => inView.push({ id, point, place, x, y }));
    }
    const radius = inView.length > 500 ? 2.5 : inView.length > 100 ? 3.5 : 4.5;
    for (const [name, dots] of Map.groupBy(inView, ({ point }) => this.colouring.colourOf(point.value) ?? "point")) {
      pen.set({ fillStyle: pen.colour(name), strokeStyle: pen.colour(name), globalAlpha: 0.35, lineWidth: 1.5 });
      if (inView.length <= DETAIL_MAX / 2)
        for (const dot of dots) if (now - dot.point.movedAt < TAIL_MS) strokeTail(pen, dot);
      pen.set({ strokeStyle: pen.colour("halo"), lineWidth: 1 });
      for (const { x, y, point } of dots) {
        context.globalAlpha = point.silentMs ? 0.25 : inView.length > DETAIL_MAX ? 0.8 : 1;
        if (inView.length > DETAIL_MAX) {
          context.fillRect(x - 1.25, y - 1.25, 2.5, 2.5); // It looks like a dot, and is several times faster.
        } else {
          pen.circle(x, y, radius);
          context.fill();
          if (radius > 3) context.stroke();
        }
      }
    }
    context.globalAlpha = 1;
    this.named = inView.length <= NAMED_MAX ? inView : [];
  }
}

function placeOf({ x, y, fromX, fromY, movedAt }, now) {
  const share = Math.min(1, (now - movedAt) / GLIDE_MS);
  return [fromX + (x - fromX) * share, fromY + (y - fromY) * share];
}

function strokeTail({ context, scale }, { point: { tail }, place, x, y }) {
  context.beginPath();
  for (let at = 0; at < tail.length; at += 2)
    context.lineTo(x + (tail[at] - place[0]) * scale, y + (tail[at + 1] - place[1]) * scale);
  context.lineTo(x, y);
  context.stroke();
}
