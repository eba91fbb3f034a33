// Geometries as the map draws them. Coordinates are Web Mercator pixels at zoom 0, where the world is 256 wide.
//
// A figure is a list of parts. A part is a "point", a "line" or an "area", with its `paths` (x, y, x, y…; an area's
// first is its outline) and its `box` (left, top, right, bottom).

export const WORLD = 256;
const RADIANS = Math.PI / 180;
const EARTH_RADIUS_M = 6_371_008.8;

export function project([longitude, latitude]) {
  const sine = Math.sin(Math.max(-85.06, Math.min(85.06, latitude)) * RADIANS);
  return [(longitude / 360 + 0.5) * WORLD, (0.5 - Math.atanh(sine) / (2 * Math.PI)) * WORLD];
}

/** The world repeats horizontally. Returns the copy of x that is nearest to `near`. */
export const nearestCopy = (x, near) => x + WORLD * Math.round((near - x) / WORLD);

export function partOf(kind, paths) {
  const box = [Infinity, Infinity, -Infinity, -Infinity];
  paths[0].forEach((value, index) => {
    const axis = index % 2;
    box[axis] = Math.min(box[axis], value);
    box[axis + 2] = Math.max(box[axis + 2], value);
  });
  return { kind, paths, box };
}

export function figureOf(geometry) {
  if (!geometry) return [];
  const { type, coordinates, geometries } = geometry;
  if (geometries) return geometries.flatMap(figureOf);
  if (type.startsWith("Multi"))
    return coordinates.flatMap((one) => figureOf({ type: type.slice(5), coordinates: one }));
  if (!coordinates.length) return [];
  const [kind, paths] = {
    Point: ["point", [[coordinates]]],
    LineString: ["line", [coordinates]],
    Polygon: ["area", coordinates],
  }[type];
  return [
    partOf(
      kind,
      paths.map((path) => Float64Array.from(path.flatMap(project))),
    ),
  ];
}

/** A fence that is a Point is the centre of a circle. */
export const fenceFigureOf = (geometry, radiusM) =>
  figureOf(geometry?.type === "Point" ? circleOf(geometry.coordinates, radiusM) : geometry);

/** A circle on the globe, as a GeoJSON polygon. */
function circleOf([longitude, latitude], radiusM) {
  const { sin, cos } = Math;
  const [from, reach] = [latitude * RADIANS, radiusM / EARTH_RADIUS_M];
  const ring = Array.from({ length: 73 }, (_, step) => {
    const bearing = step * 5 * RADIANS;
    const to = Math.asin(sin(from) * cos(reach) + cos(from) * sin(reach) * cos(bearing));
    const east = Math.atan2(sin(bearing) * sin(reach) * cos(from), cos(reach) - sin(from) * sin(to));
    return [longitude + east / RADIANS, to / RADIANS];
  });
  return { type: "Polygon", coordinates: [ring] };
}

/** The narrowest box around a figure. If it crosses the antimeridian, its right side is greater than WORLD. */
export function boxOf(figure) {
  const boxes = figure.map((part) => part.box).sort((one, other) => one[0] - other[0]);
  const most = (side, pick) => boxes.map((box) => box[side]).reduce((one, other) => pick(one, other));
  let [left, right, reached] = [boxes[0][0], most(2, Math.max), boxes[0][2]];
  for (const box of boxes.slice(1)) {
    if (reached + WORLD - box[0] < right - left) [left, right] = [box[0], reached + WORLD];
    reached = Math.max(reached, box[2]);
  }
  return [left, most(1, Math.min), right, most(3, Math.max)];
}

/** The distance from a position to a part's outline or point, or Infinity if that is more than `reach`. */
function distanceTo({ paths, box }, x, y, reach) {
  x = nearestCopy(x, (box[0] + box[2]) / 2);
  if (x < box[0] - reach || x > box[2] + reach || y < box[1] - reach || y > box[3] + reach) return Infinity;
  let least = Infinity;
  for (const path of paths) {
    for (let at = 0; at < path.length; at += 2) {
      const before = Math.max(0, at - 2);
      const ends = [L.point(path[before], path[before + 1]), L.point(path[at], path[at + 1])];
      least = Math.min(least, L.LineUtil.pointToSegmentDistance(L.point(x, y), ...ends));
    }
  }
  return least <= reach ? least : Infinity;
}

function encloses({ kind, paths, box }, x, y) {
  x = nearestCopy(x, (box[0] + box[2]) / 2);
  if (kind !== "area" || x < box[0] || x > box[2] || y < box[1] || y > box[3]) return false;
  return spansAt({ paths }, y).some(([left, right]) => left <= x && x < right);
}

/** The stretches of a horizontal line that are inside an area, each as its left and right end. */
export function spansAt({ paths }, y) {
  const edges = [];
  for (const path of paths) {
    for (let at = 2; at < path.length; at += 2) {
      const [x1, y1, x2, y2] = path.subarray(at - 2, at + 2);
      if (y1 > y !== y2 > y) edges.push(x1 + ((y - y1) / (y2 - y1)) * (x2 - x1));
    }
  }
  edges.sort((one, other) => one - other);
  return edges.flatMap((x, index) => (index % 2 ? [[edges[index - 1], x]] : []));
}

/** How well a position picks a figure, as [rank, distance or size], or null if it misses. Lower is better. */
export function hitOf(figure, x, y, reach) {
  const hits = figure.flatMap((part) => {
    const distance = distanceTo(part, x, y, reach);
    if (part.kind !== "area") return distance <= reach ? [[part.kind === "point" ? 0 : 1, distance]] : [];
    return distance <= reach / 2 || encloses(part, x, y) ? [[2, sizeOf(part)]] : [];
  });
  return hits.sort(byHit)[0] ?? null;
}

export const byHit = (one, other) => one[0] - other[0] || one[1] - other[1];

export const sizeOf = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
