// What became of each of the chosen feature's events, from `explain`.

import { byId, element, number, say, sentence } from "../text.js";

export function clearStory(note) {
  say(byId("story-note"), note);
  byId("story").replaceChildren();
}

export function showStory({ events, counts, complete }) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const listed = events.filter(({ outcome }) => outcome !== "expired").length;
  const notes = [
    total === 0 && "The log has no event with this id.",
    total > listed && `The last ${listed} of ${number(total)} events.`,
    !complete && "The log no longer has its earliest records, so the first outcomes and revision numbers may differ.",
  ];
  say(byId("story-note"), notes.filter(Boolean).join(" "));
  byId("story").replaceChildren(...events.toReversed().map(itemOf));
}

function itemOf({ outcome, op, observed_at, arrived_at, offset, reason }) {
  const when = element("time", "", [observed_at, offset !== null && `offset ${offset}`].filter(Boolean).join(" · "));
  when.title = `Arrived ${arrived_at}`;
  const isDeleted = op === "delete" && outcome === "applied";
  const title = isDeleted ? "deleted" : op === "delete" || op === "reset" ? `${outcome} ${op}` : outcome;
  return element(
    "li",
    isDeleted ? "deleted" : outcome,
    element("strong", "", title),
    when,
    element("p", "", ...sentence(reason)),
  );
}
