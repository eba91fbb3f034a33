// Keeps the scene and the panel up to date, and follows what the user chooses.

import { get, Locked, sleep, useToken } from "./api.js";
import * as panel from "./panel.js";
import { Scene } from "./scene.js";

const CHANGES_EVERY_MS = 700;
const STATUS_EVERY_MS = 1000;
const TRAIL_MAX = 500;
const SUGGESTIONS_MAX = 20;

export const scene = new Scene(document.getElementById("map"), choose);
let chosen = null; // The chosen feature's id, its trail, and what cancels its requests.
let userMovedView = false; // Until then, the view is fitted to the features as they load.

function choose(id) {
  chosen?.requests.abort();
  chosen = id === null ? null : { id, trail: [], requests: new AbortController() };
  scene.choose(id);
  panel.openFeature(id);
  if (chosen) {
    loadFeature(chosen);
    loadExplanation(chosen);
  }
}

async function loadFeature({ id, requests }) {
  try {
    panel.showFeature(await get("map/feature", { id }, requests.signal));
  } catch (error) {
    if (!requests.signal.aborted) panel.showNote(error.message);
  }
}

async function loadExplanation(feature) {
  panel.showNote("Reading the log…");
  const known = feature.trail.length;
  try {
    const explanation = await get("map/story", { id: feature.id }, feature.requests.signal);
    panel.showExplanation(explanation);
    // The explanation may lack the newest position, if that arrived while the log was read.
    feature.trail = [...explanation.trail.map((revision) => revision.geometry), ...feature.trail.slice(known).slice(-1)];
    scene.showTrail(feature.trail);
  } catch (error) {
    if (!feature.requests.signal.aborted) panel.showNote(error.message);
  }
}

async function followChanges() {
  let cursor = "";
  let fittedTo = 0;
  for (;;) {
    const page = await get("map/changes", { cursor }).catch(() => null); // `followStatus` shows a failure.
    if (page) {
      if (page.fresh) scene.clear();
      for (const [id, geometry] of page.changes) {
        scene.put(id, geometry, scene.ids.has(id));
        if (id === chosen?.id) {
          chosen.trail = [...chosen.trail.slice(-TRAIL_MAX), geometry];
          scene.showTrail(chosen.trail);
          loadFeature(chosen);
        }
      }
      cursor = page.cursor;
      panel.showCount(scene.ids.size);
      if (!userMovedView && scene.ids.size > fittedTo * 1.1 && scene.showAll()) fittedTo = scene.ids.size;
    }
    if (!page?.more) await sleep(CHANGES_EVERY_MS);
  }
}

async function followStatus() {
  let first = true;
  for (;;) {
    try {
      const status = await get("map/status");
      panel.showStatus(status);
      unlock.hidden = true;
      if (first) scene.setBackground(status.tile_url, status.credit);
      first = false;
    } catch (error) {
      panel.showFindings([{ level: "down", message: error.message }]);
      unlock.hidden = !(error instanceof Locked);
    }
    await sleep(STATUS_EVERY_MS);
  }
}

const unlock = document.getElementById("unlock");
unlock.onsubmit = (event) => {
  event.preventDefault();
  useToken(document.getElementById("token").value.trim());
  unlock.reset();
};

const wanted = document.getElementById("wanted");
wanted.oninput = () => {
  const found = [];
  const text = wanted.value.trim().toLowerCase();
  for (const id of text ? scene.ids : []) {
    if (id.toLowerCase().includes(text) && found.push(id) === SUGGESTIONS_MAX) break;
  }
  panel.suggest(found);
};
document.getElementById("search").onsubmit = (event) => {
  event.preventDefault();
  const id = scene.ids.has(wanted.value) ? wanted.value : wanted.value.trim();
  userMovedView = true;
  choose(id);
  scene.goTo(id);
};
document.getElementById("close").onclick = () => choose(null);
document.getElementById("again").onclick = () => loadExplanation(chosen);
for (const gesture of ["pointerdown", "wheel", "keydown"]) {
  scene.map.getContainer().addEventListener(gesture, () => (userMovedView = true), { capture: true, passive: true });
}

followChanges();
followStatus();
