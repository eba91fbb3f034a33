// Sentences over the map. Each subject has at most one, which stays until it is replaced or withdrawn.

import { Unreachable } from "../requests.js";
import { byId, element, fill, sentence } from "../text.js";

const bySubject = new Map();

/** With no text, it withdraws the subject's notice. */
export function notice(subject, text, level = "") {
  if (text) bySubject.set(subject, [text, level]);
  else bySubject.delete(subject);
  const distinct = [...new Map(bySubject.values())];
  fill(byId("notices"), distinct, (all) =>
    all.map(([words, tone]) => element("p", `card ${tone}`, ...sentence(words))),
  );
}

/** For the outcomes of a Poll. */
export const noticeErrors = (subject) => (error) =>
  notice(subject, !(error instanceof Unreachable) && error?.message, "warning");
