// Calls to the server. Paths are relative, so a proxy may serve the page under a prefix.

export const QUICK_MS = 5000;
export const SLOW_MS = 120_000; // The timeout of requests that read the log or the archive.
const RETRY_MS = 2000;
const NO_SERVER = "No answer: check that `stream-app serve` is running.";

/** The server cannot be used at all. The status line reports this, so other parts of the page stay silent. */
export class Unreachable extends Error {}

/** The server needs a token, or refused the one that was sent. */
export class Locked extends Unreachable {}

/**
 * The token is stored for this tab only. It is never put in a URL, where logs and the browser's history would keep it.
 */
export const useToken = (token) => sessionStorage.setItem("token", token);

/** Fetches a path with the token. A parameter whose value is null is left out. */
export async function respond(path, query, signal) {
  const token = sessionStorage.getItem("token");
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  try {
    // A header value has one character for each byte, so the token is encoded as UTF-8 first.
    const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
    return await fetch(`${path}?${parameters}`, { headers, cache: "no-store", signal });
  } catch {
    throw new Unreachable(NO_SERVER);
  }
}

/** Fetches a path and returns the parsed JSON. */
export async function get(path, query, signal, timeoutMs = 4 * QUICK_MS) {
  const timeout = AbortSignal.timeout(timeoutMs);
  let response, body;
  try {
    response = await respond(path, query, AbortSignal.any([signal, timeout]));
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    if (timeout.aborted)
      throw new Error(
        `No answer: \`stream-app serve\` was silent for ${timeoutMs / 1000} s. Check its machine and its log.`,
      );
    if (response)
      throw new Error(`No answer: the server gave HTTP ${response.status}. Check the log of \`stream-app serve\`.`);
    throw new Unreachable(NO_SERVER);
  }
  signal.throwIfAborted();
  if (response.status === 401) throw refusal(body);
  if (!response.ok) throw new Error(body.error ?? body.description);
  return body;
}

function refusal(body) {
  if (body.has_token === false)
    return new Unreachable("Closed: this server's logins can only send events. Start it with `token` too.");
  return new Locked(sessionStorage.getItem("token") ? "Wrong token: try again." : "Locked: give the server's `token`.");
}

/** Repeats some work, one round at a time. It pauses while the tab is hidden. */
export class Poll {
  #running = null;
  #wake = () => {};

  /**
   * `work` receives an AbortSignal, and returns the milliseconds to wait before the next round. `onOutcome` receives
   * each round's error, or null after a success, so that the page can clear the message.
   */
  constructor(work, onOutcome = () => {}) {
    Object.assign(this, { work, onOutcome });
  }

  /** Starts a new round at once, and aborts the one in progress. */
  start() {
    this.stop();
    this.#running = new AbortController();
    this.#run(this.#running.signal);
  }

  stop() {
    this.#running?.abort();
  }

  /** Ends the current pause, or skips the one after the round in progress. */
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
      // Back off from a slow server: pause at least as long as the round took, up to 10 s.
      if (pauseMs < Infinity)
        setTimeout(wake, pauseMs && Math.max(pauseMs, Math.min(performance.now() - began, 10_000)));
      await woken;
      await new Promise(requestAnimationFrame);
    }
  }
}
