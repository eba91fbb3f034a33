// The side panel. Everything from the server goes in as text, never as markup.

const byId = (id) => document.getElementById(id);
const number = (value) => value?.toLocaleString("en") ?? "–";
const TEXT_MAX = 2000;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const shortened = (text) => (text.length > TEXT_MAX ? `${text.slice(0, TEXT_MAX)}…` : text);

/** A sentence in which backticks mark names and commands. */
const sentence = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));

let shownFindings = "";

export function showFindings(findings) {
  // Only on a change, so that the text can be selected and a screen reader does not repeat it.
  if (shownFindings === (shownFindings = JSON.stringify(findings))) return;
  const lines = findings.map(({ level, message }) => {
    const [, lead, rest] = message.match(/^([A-Za-z ]{1,24}:)?(.*)$/s);
    return element("p", level, element("strong", "", lead ?? ""), ...sentence(rest));
  });
  byId("verdict").replaceChildren(...lines);
}

export function showStatus({ name, findings, total }) {
  byId("name").textContent = name;
  document.title = `${name} · stream-app`;
  if (findings.length) showFindings(findings);
  for (const cell of document.querySelectorAll("[data-total]")) cell.textContent = number(total?.[cell.dataset.total]);
}

export function showCount(count) {
  byId("features").textContent = number(count);
}

export function suggest(ids) {
  byId("ids").replaceChildren(...ids.map((id) => new Option("", id)));
}

/** Null closes it. */
export function openFeature(id) {
  byId("feature").hidden = id === null;
  byId("hint").hidden = id !== null;
  byId("feature-id").textContent = id;
  for (const part of ["feature-state", "properties", "story"]) byId(part).replaceChildren();
}

export function showFeature(feature) {
  byId("feature-state").textContent = feature
    ? `Revision ${number(feature.revision)}, observed ${feature.observed_at}`
    : "No feature has this id now.";
  const rows = (feature?.properties ?? []).slice(0, 500).map(([name, text]) => {
    const width = name.length + text.length > 26 ? "wide" : "";
    return element("div", width, element("dt", "", shortened(name)), element("dd", "", shortened(text)));
  });
  byId("properties").replaceChildren(...rows);
}

export function showNote(text) {
  byId("story-note").replaceChildren(...sentence(text));
}

export function showExplanation({ events, counts, complete }) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const notes = [
    total === 0 && "The log has no event with this id.",
    total > events.length && `The last ${events.length} of ${number(total)} events.`,
    !complete && "The log no longer has its earliest records, so the first outcomes and revision numbers may differ.",
  ];
  showNote(notes.filter(Boolean).join(" "));
  const items = events.toReversed().map(({ outcome, observed_at, arrived_at, offset, reason }) => {
    const when = element("time", "", [observed_at, offset !== null && `offset ${offset}`].filter(Boolean).join(" · "));
    when.title = `Arrived ${arrived_at}`;
    return element("li", outcome, element("strong", "", outcome), when, element("p", "", ...sentence(reason)));
  });
  byId("story").replaceChildren(...items);
}
