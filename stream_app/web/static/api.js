// Calls to the server. Paths are relative, so a proxy may serve the page under a prefix.

export async function get(path, query = {}, signal = undefined) {
  let response, body;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal, cache: "no-store" });
    body = await response.json();
  } catch {
    throw new Error("No answer: check that `stream-app serve` is running.");
  }
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
