import { $, ask, number } from "./dom.js";

let running = null; // the AbortController of the task under way

export const busy = () => running !== null;
export const stop = () => running?.abort();

async function call(path, options) {
  const response = await fetch(`api/${path}`, { redirect: "manual", ...options });
  if (response.type === "opaqueredirect") throw new Error("Your login may have ended. Reload the page.");
  if (!response.ok) throw new Error(`The server answered ${response.status}: ${(await response.text()).slice(0, 200)}`);
  return response;
}

export const queues = async () => (await call("queues")).json();

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function showProgress(doing, { done = 0, total }) {
  $("doing").textContent = total ? `${doing}: ${number(done)} of ${number(total)}` : `${doing}…`;
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

// task goes through a queue, in place of any task under way, and asks first if that
// is risky. It resolves to {result, error}, {stopped}, {declined} or {replaced}.
export async function task(name, doing, request) {
  stop();
  const mine = (running = new AbortController());
  const show = (on) => {
    $("working").hidden = !on;
    $("found").ariaBusy = String(on);
  };
  showProgress(doing, {});
  show(true);
  let outcome = { error: "The answer was cut short." };
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), signal: mine.signal };
    for await (const event of events(await call(name, options))) {
      if (event.end) outcome = event;
      else showProgress(doing, event);
    }
  } catch (error) {
    outcome = mine.signal.aborted ? { stopped: true } : { error: error instanceof TypeError ? "The console's server cannot be reached." : error.message };
  }
  if (running !== mine) return { replaced: true };
  running = null;
  show(false);
  if (!outcome.risky) return outcome;
  const text = `${outcome.error[0].toUpperCase()}${outcome.error.slice(1)}.`;
  const agreed = await ask({ title: "This could harm the queue", text, yes: "Go ahead once", danger: true });
  return agreed ? task(name, doing, { ...request, acceptRisk: true }) : { declined: true };
}
