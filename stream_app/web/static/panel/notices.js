// Messages over the map. Each subject has at most one, which stays until it is replaced or removed.

import { Unreachable } from "../requests.js";
import { byId, element, fill, sentence } from "../text.js";

const bySubject = new Map();

/** Shows a subject's notice. Empty text removes it. */
export function notice(subject, text, level = "") {
  if (text) bySubject.set(subject, [text, level]);
  else bySubject.delete(subject);
  const distinct = [...new Map(bySubject.values())];
  fill(byId("notices"), distinct, (all) =>
    all.map(([words, tone]) => element("p", `card ${tone}`, ...sentence(words))),
  );
}

/** An `onOutcome` callback for a Poll, which shows its errors as a notice. */
export const noticeErrors = (subject) => (error) =>
  notice(subject, !(error instanceof Unreachable) && error?.message, "warning");
