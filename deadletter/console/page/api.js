// The requests to the console's server. Each returns at once, and each error is in words for the person.

const loginExpired = "Your login has expired. Reload the page to log in again. Tasks go on meanwhile.";
const unreachable = "The console's server cannot be reached. Tasks go on if it is still running.";

// Refusal is the server's own answer to one request. Any other error is about reaching the server.
export class Refusal extends Error {}

export const query = (params) => new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
export const url = (path, params) => `api/${path}?${query(params)}`;

async function request(address, options) {
  let response, text;
  try {
    const headers = { "Content-Type": "application/json", "X-Warren-Console": "1" };
    response = await fetch(address, { ...options, headers, redirect: "manual", signal: AbortSignal.timeout(30_000) });
    text = await response.text();
  } catch {
    throw new Error(unreachable);
  }
  const answer = parse(text);
  if (answer?.refusal) throw new Refusal(answer.refusal);
  if (answer && response.ok) return answer;
  // A login answers with a redirect, a refusal, or its own page.
  if (response.ok || response.type === "opaqueredirect" || [401, 403].includes(response.status)) throw new Error(loginExpired);
  throw new Error(`${unreachable} The answer was HTTP status ${response.status}.`);
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

export const get = (path, params) => request(url(path, params));
export const post = (path, body = {}) => request(`api/${path}`, { method: "POST", body: JSON.stringify(body) });
