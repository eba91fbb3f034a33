// The page's entry: it joins the map, the panel and the address. `draw/` has the map's layers, and `panel/` the rest.

import { readAddress, writeAddress } from "./address.js";
import { Scene } from "./draw/scene.js";
import { Loader } from "./loader.js";
import { Chosen } from "./panel/chosen.js";
import { followCrossings, followFences } from "./panel/crossings.js";
import { notice } from "./panel/notices.js";
import { Search } from "./panel/search.js";
import { Slider } from "./panel/slider.js";
import { followStatus } from "./panel/status.js";
import { byId } from "./text.js";

// Browsers refuse a page that rewrites its address too often.
const remember = L.Util.throttle(() => {
  const view = scene.isPlaced || loader.hasShownAll ? scene.view : null;
  writeAddress({ view, id: chosen.id, time: slider.time, colour: loader.property });
}, 400);

export const scene = new Scene(byId("map"), pick);
const loader = new Loader(scene);
const chosen = new Chosen(scene, remember);
const goTo = (id) => chosen.choose(id, { goesThere: true });
const search = new Search(goTo);
const slider = new Slider((isPlayed) => {
  loader.showAt(slider.time, isPlayed);
  chosen.showAt(slider.time);
  remember();
});
let hasBackground = false;
let likeliest = null; // The first of the ids that were last picked.

/** Picking the same place again goes on to the next feature there, so that none is out of reach. */
function pick(ids) {
  if (!ids.length) return;
  const isAgain = ids[0] === likeliest;
  likeliest = ids[0];
  chosen.choose(ids[isAgain ? (ids.indexOf(chosen.id) + 1) % ids.length : 0], { takesFocus: false });
}

function showAddress() {
  const { view, id, time, colour } = readAddress();
  if (view) scene.view = view;
  loader.colourBy(colour);
  slider.jumpTo(time);
  if (id !== chosen.id) chosen.choose(id, { goesThere: !view, takesFocus: false });
}

function onStatus({ tile_url, credit, caught_up, count }) {
  byId("empty").hidden = !(caught_up && count === 0 && slider.time === null);
  if (hasBackground) return;
  hasBackground = true;
  if (credit) scene.background.addCredit(credit);
  const failure = "The tile server gives no tiles, so these are the built-in coastlines. Check `tile_url`.";
  if (tile_url) scene.background.addTiles(tile_url, (isFailing) => notice("tiles", isFailing && failure, "warning"));
}

byId("colour").onchange = ({ target }) => {
  loader.colourBy(target.value || null);
  remember();
};
// Leaflet keeps the keys that are pressed on the map to itself, so this listens before it does.
const onKey = (event) => {
  if (event.key === "Escape" && (search.isOpen || chosen.id !== null)) {
    event.preventDefault();
    if (search.isOpen) search.close();
    else chosen.choose(null);
  } else if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    byId("wanted").select();
  }
};
addEventListener("keydown", onKey, { capture: true });
addEventListener("hashchange", showAddress);
scene.map.on("moveend", remember);
byId("webhook").textContent = new URL("webhooks/spatial-update", location).href;

showAddress();
loader.start();
followStatus(onStatus);
followFences(scene);
followCrossings(goTo);
