// The page's entry point. It connects the map (`draw/`), the side panel (`panel/`) and the URL.

import { readAddress, writeAddress } from "./address.js";
import { Scene } from "./draw/scene.js";
import { Loader } from "./loader.js";
import { Chosen } from "./panel/chosen.js";
import { followCrossings } from "./panel/crossings.js";
import { ChosenFence, followFences } from "./panel/fence.js";
import { notice } from "./panel/notices.js";
import { Search } from "./panel/search.js";
import { Slider } from "./panel/slider.js";
import { followStatus } from "./panel/status.js";
import { byId } from "./text.js";
import { useZone } from "./times.js";

// Throttled, because browsers block a page that rewrites its URL too often.
const remember = L.Util.throttle(() => {
  const view = scene.isPlaced ? scene.view : null;
  writeAddress({ view, id: chosen.id, fence: fence.id, time: slider.time, colour: loader.property });
}, 400);

export const scene = new Scene(byId("map"), pick);
// These need the server's settings, so `start` makes them once the first status has arrived.
let loader, chosen, fence, search, slider;
let likeliest = null; // The best match of the last pick.

/** Opens the panel of a feature or a fence, and closes the other. */
function open({ id, isFence = false }, options = { goesThere: true }) {
  (isFence ? chosen : fence).choose(null, { takesFocus: false });
  (isFence ? fence : chosen).choose(id, options);
}

/** Without an archive there is no past to go to. */
function goToMoment(time) {
  if (slider.hasPast) slider.jumpTo(time);
  return slider.hasPast;
}

/** Picking the same place again selects the next thing there, so that overlapping ones can all be reached. */
function pick(things, fix) {
  if (!loader || (fix && goToMoment(fix.time)) || !things.length) return;
  const isAgain = JSON.stringify(things[0]) === likeliest;
  likeliest = JSON.stringify(things[0]);
  const at = things.findIndex(({ id, isFence }) => id === (isFence ? fence : chosen).id);
  open(things[isAgain ? (at + 1) % things.length : 0], { takesFocus: false });
}

function showAddress() {
  const address = readAddress();
  scene.view = address.view;
  loader.colourBy(address.colour);
  slider.jumpTo(address.time);
  // A link's feature may have moved on since the link was made.
  const options = { goesThere: !address.view || "if out of view", takesFocus: false };
  if (address.id !== chosen.id || address.fence !== fence.id)
    open({ id: address.id ?? address.fence, isFence: address.id === null }, options);
}

function onKey(event) {
  if (event.key === "Escape" && (search.isOpen || chosen.id !== null || fence.id !== null)) {
    event.preventDefault();
    if (search.isOpen) search.close();
    else (chosen.id === null ? fence : chosen).choose(null);
  } else if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    byId("wanted").select();
  }
}

function start({ timezone, max_gap_ms, tile_url, credit }) {
  useZone(timezone);
  scene.track.gapMs = max_gap_ms;
  if (credit) scene.background.addCredit(credit);
  const failure = "The tile server gives no tiles, so these are the built-in coastlines. Check `tile_url`.";
  if (tile_url) scene.background.addTiles(tile_url, (isFailing) => notice("tiles", isFailing && failure, "warning"));

  loader = new Loader(scene, max_gap_ms);
  chosen = new Chosen(scene, { onChange: remember, open, goToMoment });
  fence = new ChosenFence(scene, { onChange: remember, open });
  search = new Search(open);
  slider = new Slider((isPlayed) => {
    loader.showAt(slider.time, isPlayed);
    chosen.showAt(slider.time);
    remember();
  });
  byId("colour").onchange = ({ target }) => {
    loader.colourBy(target.value || null);
    remember();
  };
  // Leaflet stops the propagation of keys pressed on the map, so this listens in the capture phase.
  addEventListener("keydown", onKey, { capture: true });
  addEventListener("hashchange", showAddress);
  scene.map.on("moveend", remember);
  showAddress();
  followFences(scene);
  followCrossings(({ id, time, bbox }) => {
    goToMoment(time);
    if (bbox) scene.showPlace(bbox);
    open({ id }, { goesThere: !bbox });
  });
}

byId("webhook").textContent = new URL("webhooks/spatial-update", location).href;
byId("phones").textContent = new URL("in/osmand", location).href;
scene.view = readAddress().view;
followStatus((status) => {
  if (!loader) start(status);
  loader.count = status.count ?? 0;
  byId("empty").hidden = !(status.caught_up && status.count === 0 && slider.time === null);
});
