// What the panels of a feature and of a fence share: opening and closing, and their lists.

import { button, byId, element, fill, shortened } from "../text.js";

const PROPERTIES_MAX = 500;
const TEXT_MAX = 2000;

let opener = null; // The element that had the focus before a panel opened.

/** Opens a section under this title, or closes it if the title is null, and moves the focus to match. */
export function showSheet(section, title, takesFocus) {
  if (!document.activeElement.closest(".sheet")) opener = document.activeElement;
  section.hidden = title === null;
  section.querySelector("h2").textContent = title;
  if (title !== null) document.querySelector("aside").scrollTo(0, 0);
  if (!takesFocus) return;
  const before = opener?.checkVisibility() && opener !== document.body ? opener : byId("map");
  (title === null ? before : section.querySelector("h2")).focus({ preventScroll: title !== null });
}

/** Fills a <dl> with pairs of a name and a text. */
export function showProperties(list, properties) {
  const cell = (tag, text) => element(tag, "", shortened(text, TEXT_MAX));
  const rowOf = ([name, value]) => element("div", "", cell("dt", name), cell("dd", value));
  fill(list, properties.slice(0, PROPERTIES_MAX), (all) => all.map(rowOf));
}

/** Fills the list in a part of a panel with buttons, and hides an empty part. A row has `text`, and may have `note`. */
export function showRows(part, rows, onChoose) {
  const itemOf = (row) => {
    const note = row.note ? [element("time", "", row.note)] : [];
    return element(
      "li",
      "",
      button(() => onChoose(row), element("span", "", shortened(row.text, 80)), ...note),
    );
  };
  fill(part.querySelector("ul"), rows, (all) => all.map(itemOf));
  part.hidden = !rows.length;
}
