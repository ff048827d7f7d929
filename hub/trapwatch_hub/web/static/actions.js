// Changes go through the JSON API. A button or form with data-post makes one, and shows the page afresh.

const PATIENCE_MS = 20000;
const toast = document.getElementById("toast");
let hiding;

// The hub may have done it, though its answer never came.
export class NoAnswer extends Error {}

export function say(text, bad = false) {
  toast.textContent = text;
  toast.className = bad ? "bad" : "";
  toast.hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (toast.hidden = true), bad ? 15000 : 2500);
}

export function complain(error) {
  say(error instanceof NoAnswer ? "The hub did not answer, so this may not be saved. Try again." : `Not saved: ${error.message}`, true);
}

async function ask(path, options, patience) {
  let response, text;
  try {
    // By the origin, since fetch refuses an address that was opened with a password in it.
    response = await fetch(location.origin + path, { signal: patience && AbortSignal.timeout(patience), ...options });
    text = await response.text();
  } catch {
    throw new NoAnswer();
  }
  const answer = response.headers.get("Content-Type") === "application/json" && text ? JSON.parse(text) : text;
  if (!response.ok) throw Object.assign(new Error(answer?.detail ?? response.statusText), { status: response.status });
  return answer;
}

export const get = (path) => ask(path, {}, PATIENCE_MS);

export function post(path, body, patience = PATIENCE_MS) {
  if (body instanceof File) return ask(path, { method: "POST", body });
  return ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }, patience);
}

// Not crypto.randomUUID, which a page on plain HTTP does not have.
export const newRequest = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// Checkboxes make a list, and a name such as "rule.count" makes an object.
function valuesOf(form) {
  const values = {};
  for (const field of [...form.elements].filter((one) => one.name)) {
    const [name, inner] = field.name.split(".");
    const value = field.type === "number" ? field.valueAsNumber : "json" in field.dataset ? JSON.parse(field.value) : field.value;
    if (field.type === "checkbox") (values[name] ??= []).push(...(field.checked ? [value] : []));
    else values[name] = inner ? { ...values[name], [inner]: value } : value;
  }
  return values;
}

async function change(source, button, body) {
  if (source.dataset.ask && !confirm(source.dataset.ask)) return;
  button.disabled = true;
  try {
    await post(source.dataset.post, body, 10 * PATIENCE_MS); // renaming a label can take a large farm long
    location.reload();
  } catch (error) {
    button.disabled = false;
    complain(error);
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-post]");
  if (button) change(button, button, button.dataset.body && JSON.parse(button.dataset.body));
});
document.addEventListener("submit", (event) => {
  if (!event.target.dataset.post || event.defaultPrevented) return;
  event.preventDefault();
  change(event.target, event.submitter, valuesOf(event.target));
});
document.querySelector("[data-live]")?.addEventListener("change", (event) => event.currentTarget.submit());
document.getElementById("print")?.addEventListener("click", () => print());

// The parts marked data-fresh follow the hub: soon after a change, and then less often. Forms are left alone.
async function refresh(pause) {
  const html = document.hidden ? null : await get(location.pathname + location.search).catch(() => null);
  const now = html && new DOMParser().parseFromString(html, "text/html");
  for (const part of now ? document.querySelectorAll("[data-fresh]") : []) {
    const fresh = now.getElementById(part.id);
    if (fresh && !fresh.isEqualNode(part)) part.replaceWith(fresh);
  }
  setTimeout(refresh, pause, Math.min(1.3 * pause, 30000));
}
if (document.querySelector("[data-fresh]")) setTimeout(refresh, 1500, 2000);
