// The verdict and the counts of `status`, and the form for the token.

import { get, Locked, Poll, QUICK_MS, useToken } from "../requests.js";
import { byId, element, fill, number, sentence } from "../text.js";

const EVERY_MS = 1000;

/** Polls the status, and passes each response to `onStatus`. */
export function followStatus(onStatus) {
  const poll = new Poll(async (signal) => {
    const status = await get("map/status", {}, signal, QUICK_MS);
    byId("name").textContent = status.name;
    document.title = `${status.name} · stream-app`;
    fill(byId("others"), Object.entries(status.others), (all) => all.map(linkOf));
    showFindings(status.findings.length ? status.findings : [{ level: "", message: "Asking Kafka…" }]);
    showTotal({ ...status.total, features: status.count });
    onStatus(status);
    return EVERY_MS;
  }, showOutcome);
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    useToken(byId("token").value.trim());
    event.target.reset();
    poll.start();
  };
  poll.start();
}

const linkOf = ([name, href]) => Object.assign(element("a", "", name), { href });

function showOutcome(error) {
  byId("unlock").hidden = !(error instanceof Locked);
  document.body.classList.toggle("cut-off", error !== null);
  if (error) {
    showFindings([{ level: "down", message: error.message }]);
    showTotal(null);
  }
}

function showFindings(findings) {
  const lineOf = ({ level, message }) => {
    const [, lead, rest] = message.match(/^([A-Za-z ]{1,24}:)?(.*)$/s);
    return element("p", level, element("strong", "", lead ?? ""), ...sentence(rest));
  };
  fill(byId("verdict"), findings, (all) => all.map(lineOf));
}

function showTotal(total) {
  for (const cell of document.querySelectorAll("[data-total]")) cell.textContent = number(total?.[cell.dataset.total]);
}
