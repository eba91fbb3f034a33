// A canvas over the map, and the pen that draws figures on it. Leaflet's own layers need an object and a path for each
// feature, which is too slow for 10,000 moving ones, and they are drawn in only one copy of the world.

import { WORLD } from "./figures.js";

const WHILE_DRAGGED_MS = 200;
const FAR_PX = 4000; // A larger ring is clipped first, or a dashed outline would take seconds to draw.

export class Canvas {
  #frame = null;

  /** `paint` receives a Pen, and returns true to request another frame. `margin` pixels are drawn beyond each edge. */
  constructor(map, name, zIndex, paint, margin = 0) {
    Object.assign(this, { map, paint, margin });
    const pane = map.createPane(name);
    Object.assign(pane.style, { zIndex, pointerEvents: "none" });
    this.element = L.DomUtil.create("canvas", name, pane);
    map.on("moveend zoom resize viewreset", () => this.redraw());
    map.on(
      "move",
      L.Util.throttle(() => this.redraw(), WHILE_DRAGGED_MS),
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (this.paint(this.#blankPen())) this.redraw();
    });
  }

  #blankPen() {
    const { element, map, margin } = this;
    const size = map.getSize().add([2 * margin, 2 * margin]);
    const pixels = size.multiplyBy(devicePixelRatio).round();
    if (element.width !== pixels.x || element.height !== pixels.y) {
      Object.assign(element, { width: pixels.x, height: pixels.y });
      Object.assign(element.style, { width: `${size.x}px`, height: `${size.y}px` });
    }
    L.DomUtil.setPosition(element, map.containerPointToLayerPoint([-margin, -margin]));
    const context = element.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return new Pen(context, 2 ** map.getZoom(), map.getPixelBounds().min.subtract([margin, margin]), size);
  }
}

class Pen {
  #styles = getComputedStyle(document.documentElement);
  #colours = {};
  #labels = [];

  constructor(context, scale, corner, size) {
    Object.assign(this, { context, scale, left: corner.x, top: corner.y, width: size.x, height: size.y });
    this.set({ lineJoin: "round", lineCap: "round", textAlign: "center", textBaseline: "middle" });
  }

  /** A colour from colours.css, by name, in the current light or dark scheme. */
  colour(name) {
    return (this.#colours[name] ??= this.#styles.getPropertyValue(`--${name}`));
  }

  set(styles) {
    Object.assign(this.context, styles);
  }

  /** Calls `draw` with the canvas coordinates of a point, once for each copy of the world in which it is in view. */
  at(x, y, draw) {
    const world = WORLD * this.scale;
    const down = y * this.scale - this.top;
    if (down < -20 || down > this.height + 20) return;
    let across = x * this.scale - this.left;
    for (across -= world * Math.floor((across + 20) / world); across < this.width + 20; across += world)
      draw(across, down);
  }

  /** For each copy of a part that is in view, sets its outline as the context's path and calls `draw`. */
  trace({ kind, paths, box }, draw) {
    const { scale, context } = this;
    const world = WORLD * scale;
    if (box[3] * scale < this.top - 9 || box[1] * scale > this.top + this.height + 9) return;
    const isFar = kind === "area" && Math.max(box[2] - box[0], box[3] - box[1]) * scale > FAR_PX;
    let left = this.left + world * Math.floor((box[2] * scale - this.left + 9) / world);
    for (; box[0] * scale - left < this.width + 9; left -= world) {
      context.beginPath();
      if (kind === "point") context.arc(box[0] * scale - left, box[1] * scale - this.top, 3, 0, 2 * Math.PI);
      else for (const path of paths) this.#follow(isFar ? this.#clipped(path, left) : path, left, kind === "area");
      draw();
    }
  }

  /** Outlines a figure, and fills its areas and points. */
  shape(figure, colour, lineWidth, fillAlpha) {
    const { context } = this;
    this.set({ strokeStyle: colour, fillStyle: colour });
    for (const part of figure) {
      context.lineWidth = part.kind === "area" ? lineWidth : lineWidth + 0.75;
      this.trace(part, () => {
        context.globalAlpha = part.kind === "area" ? fillAlpha : 1;
        if (part.kind !== "line" && fillAlpha) context.fill("evenodd");
        context.globalAlpha = 1;
        context.stroke();
      });
    }
  }

  circle(x, y, radius) {
    this.context.beginPath();
    this.context.arc(x, y, radius, 0, 2 * Math.PI);
  }

  /** Draws text with a halo, centred on a pixel, unless it would overlap an earlier label. */
  label(text, x, y, colour, weight = 500) {
    this.set({
      font: `${weight} 11px ${this.#styles.fontFamily}`,
      fillStyle: colour,
      strokeStyle: this.colour("halo"),
      lineWidth: 3,
    });
    const half = this.context.measureText(text).width / 2 + 3;
    if (this.#labels.some((other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 14)) return;
    this.#labels.push({ x, y, half });
    this.context.strokeText(text, x, y);
    this.context.fillText(text, x, y);
  }

  /** Adds a path to the context, skipping vertices within about a pixel of the previous one. */
  #follow(path, left, closes) {
    const { context, scale, top } = this;
    let [lastX, lastY] = [path[0] * scale - left, path[1] * scale - top];
    context.moveTo(lastX, lastY);
    context.lineTo(lastX + 0.1, lastY); // A shape that is smaller than a pixel still leaves a dot.
    for (let at = 2; at < path.length; at += 2) {
      const x = path[at] * scale - left;
      const y = path[at + 1] * scale - top;
      if (Math.abs(x - lastX) + Math.abs(y - lastY) > 1.5) context.lineTo((lastX = x), (lastY = y));
    }
    if (closes) context.closePath();
  }

  #clipped(path, left) {
    const { scale, top, width, height } = this;
    const bounds = L.bounds(
      [(left - 9) / scale, (top - 9) / scale],
      [(left + width + 9) / scale, (top + height + 9) / scale],
    );
    const corners = Array.from({ length: path.length / 2 }, (_, index) =>
      L.point(path[2 * index], path[2 * index + 1]),
    );
    return L.PolyUtil.clipPolygon(corners, bounds).flatMap(({ x, y }) => [x, y]);
  }
}
