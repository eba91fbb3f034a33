// Point features on one canvas. Leaflet's markers cost an object and a path each, too much for 10,000 that move.

const GLIDE_MS = 900;
const FRESH_MS = 1500; // How long a point that has moved is highlighted.
const CLICK_RADIUS_PX = 9;
const TAIL_PLACES = 6;
const DETAIL_MAX = 2000; // More points in view than this are drawn as squares.
const COLOURS = { still: "#4cc9f0", fresh: "#b5f0ff", chosen: "#fbbf24" };

export class Points {
  // By id. x and y are pixels at zoom 0; a point glides there from fromX and fromY, starting at `movedAt`.
  // `tail` has the x and y of its last few places, oldest first.
  byId = new Map();
  chosen = null;
  #frame = null;
  #restsAt = 0;

  constructor(map) {
    this.map = map;
    this.canvas = L.DomUtil.create("canvas", "points", map.getPane("markerPane"));
    map.on("move zoom resize", () => this.#draw());
  }

  put(id, [longitude, latitude], glide) {
    const { x, y } = this.map.project([latitude, longitude], 0);
    const now = performance.now();
    const before = this.byId.get(id);
    // A point that crosses the antimeridian jumps, or it would glide round the world.
    const glides = glide && before && Math.abs(before.x - x) < 128;
    const [fromX, fromY] = glides ? position(before, now) : [x, y];
    const tail = glides ? before.tail : [];
    if (glides && tail.push(fromX, fromY) > 2 * TAIL_PLACES) tail.splice(0, 2);
    this.byId.set(id, { x, y, fromX, fromY, tail, movedAt: glide ? now : -Infinity });
    if (glide) this.#restsAt = now + FRESH_MS;
    this.redraw();
  }

  remove(id) {
    if (this.byId.delete(id)) this.redraw();
  }

  latLng(id) {
    const point = this.byId.get(id);
    return point && this.map.unproject([point.x, point.y], 0);
  }

  /** The id of the point nearest to a pixel of the map, if one is within reach. */
  near(pixel) {
    const { scale, left, top } = this.#view();
    const now = performance.now();
    let [nearest, best] = [null, CLICK_RADIUS_PX ** 2];
    for (const [id, point] of this.byId) {
      const [x, y] = position(point, now);
      const distance = (x * scale - left - pixel.x) ** 2 + (y * scale - top - pixel.y) ** 2;
      if (distance <= best) [nearest, best] = [id, distance];
    }
    return nearest;
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.#draw();
      if (performance.now() < this.#restsAt) this.redraw();
    });
  }

  #view() {
    const { x, y } = this.map.getPixelBounds().min;
    return { scale: 2 ** this.map.getZoom(), left: x, top: y };
  }

  #draw() {
    const { canvas, map } = this;
    const { x: width, y: height } = map.getSize();
    const ratio = devicePixelRatio;
    if (canvas.width !== Math.round(width * ratio) || canvas.height !== Math.round(height * ratio)) {
      [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
      Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    }
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    const context = canvas.getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, width, height);

    const { scale, left, top } = this.#view();
    const now = performance.now();
    const visible = { still: [], fresh: [] };
    const moved = [];
    for (const point of this.byId.values()) {
      const share = Math.min(1, (now - point.movedAt) / GLIDE_MS);
      const x = (point.fromX + (point.x - point.fromX) * share) * scale - left;
      const y = (point.fromY + (point.y - point.fromY) * share) * scale - top;
      if (x > -9 && y > -9 && x < width + 9 && y < height + 9) {
        visible[now - point.movedAt < FRESH_MS - 100 ? "fresh" : "still"].push(x, y);
        if (point.tail.length && moved.length < DETAIL_MAX) moved.push([point.tail, x, y]);
      }
    }
    const count = (visible.still.length + visible.fresh.length) / 2;
    if (count <= DETAIL_MAX / 2) {
      Object.assign(context, { strokeStyle: COLOURS.still, globalAlpha: 0.4, lineWidth: 1 });
      for (const [tail, x, y] of moved) {
        context.beginPath();
        for (let at = 0; at < tail.length; at += 2) context.lineTo(tail[at] * scale - left, tail[at + 1] * scale - top);
        context.lineTo(x, y);
        context.stroke();
      }
    }
    for (const [kind, places] of Object.entries(visible)) dots(context, places, count, COLOURS[kind]);

    const chosen = this.byId.get(this.chosen);
    if (chosen) {
      const [x, y] = position(chosen, now);
      context.globalAlpha = 1;
      context.strokeStyle = COLOURS.chosen;
      context.lineWidth = 2;
      context.beginPath();
      context.arc(x * scale - left, y * scale - top, 9, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}

function position(point, now) {
  const share = Math.min(1, (now - point.movedAt) / GLIDE_MS);
  return [point.fromX + (point.x - point.fromX) * share, point.fromY + (point.y - point.fromY) * share];
}

/** Among many, a dot is a small square, which looks the same and is several times quicker to fill. */
function dots(context, places, count, colour) {
  context.fillStyle = colour;
  context.globalAlpha = count > DETAIL_MAX ? 0.75 : 0.9;
  const radius = count > 100 ? 2.5 : 4;
  for (let index = 0; index < places.length; index += 2) {
    if (count > DETAIL_MAX) {
      context.fillRect(places[index] - 1.25, places[index + 1] - 1.25, 2.5, 2.5);
    } else {
      context.beginPath();
      context.arc(places[index], places[index + 1], radius, 0, 2 * Math.PI);
      context.fill();
    }
  }
}
