// Calls to the server. Paths are relative, so a proxy may serve the page under a prefix.

export const QUICK_MS = 5000;
export const SLOW_MS = 120_000; // For what reads the log or the archive.
const RETRY_MS = 2000;

/** The server cannot be asked at all. The verdict says so, and the other parts of the page need not repeat it. */
export class Unreachable extends Error {}

/** The server needs a token, or refused the one that was sent. */
export class Locked extends Unreachable {}

/** The token is kept for this tab alone, and never put in an address, where logs and history would keep it. */
export const useToken = (token) => sessionStorage.setItem("token", token);

/** The JSON answer. A parameter whose value is null is left out. */
export async function get(path, query, signal, timeoutMs = 4 * QUICK_MS) {
  const token = sessionStorage.getItem("token");
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  const timeout = AbortSignal.timeout(timeoutMs);
  let response, body;
  try {
    // A header takes bytes, one to a character.
    const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
    response = await fetch(`${path}?${parameters}`, {
      headers,
      cache: "no-store",
      signal: AbortSignal.any([signal, timeout]),
    });
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    if (timeout.aborted)
      throw new Error(
        `No answer: \`stream-app serve\` was silent for ${timeoutMs / 1000} s. Check its machine and its log.`,
      );
    if (response)
      throw new Error(`No answer: the server gave HTTP ${response.status}. Check the log of \`stream-app serve\`.`);
    throw new Unreachable("No answer: check that `stream-app serve` is running.");
  }
  signal.throwIfAborted();
  if (response.status === 401) throw refusal(body, token);
  if (!response.ok) throw new Error(body.error ?? body.description);
  return body;
}

function refusal(body, token) {
  if (body.has_token === false)
    return new Unreachable(
      "Closed: with `hmac_secret` alone nobody can read. Start `stream-app serve` with `token` too.",
    );
  return new Locked(token ? "Wrong token: try again." : "Locked: give the server's `token`.");
}

/** Does some work again and again, one round at a time, while the tab is visible. */
export class Poll {
  #running = null;
  #wake = () => {};

  /**
   * `work` is given an AbortSignal, and returns the milliseconds until its next round.
   * `onOutcome` is given each round's error, or null, so that no error outlasts its cause.
   */
  constructor(work, onOutcome = () => {}) {
    Object.assign(this, { work, onOutcome });
  }

  /** Abandons the round that is under way, if there is one. */
  start() {
    this.stop();
    this.#running = new AbortController();
    this.#run(this.#running.signal);
  }

  stop() {
    this.#running?.abort();
  }

  /** Cuts the next pause short. */
  hurry() {
    this.#wake();
  }

  async #run(signal) {
    while (!signal.aborted) {
      const began = performance.now();
      let wake, pauseMs;
      const woken = new Promise((resolve) => (this.#wake = wake = resolve));
      try {
        pauseMs = await this.work(signal);
        this.onOutcome(null);
      } catch (error) {
        if (signal.aborted) return;
        pauseMs = RETRY_MS;
        this.onOutcome(error);
      }
      // A server that is slow to answer is left alone for at least as long.
      if (pauseMs < Infinity)
        setTimeout(wake, pauseMs && Math.max(pauseMs, Math.min(performance.now() - began, 10_000)));
      await woken;
      await new Promise(requestAnimationFrame);
    }
  }
}
