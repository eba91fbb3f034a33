// Calls to the server. Paths are relative, so a proxy may serve the page under a prefix.

/** The server needs a token, or refused the one that was sent. */
export class Locked extends Error {}

/** The token is kept for this tab alone, and never put in an address, where logs and history would keep it. */
export const useToken = (token) => sessionStorage.setItem("token", token);

export async function get(path, query = {}, signal = undefined) {
  const token = sessionStorage.getItem("token");
  let response, body;
  try {
    // A header takes bytes, one to a character.
    const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal, headers, cache: "no-store" });
    body = await response.json();
  } catch {
    throw new Error("No answer: check that `stream-app serve` is running.");
  }
  if (response.status === 401) throw new Locked(token ? "Wrong token: try again." : "Locked: give the server's `token`.");
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
