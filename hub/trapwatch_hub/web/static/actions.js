// Changes go through the JSON API. A button with data-post makes one, and shows the page afresh.

const toast = document.getElementById("toast");
let hiding;

export function say(text, bad = false) {
  toast.textContent = text;
  toast.className = bad ? "bad" : "";
  toast.hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (toast.hidden = true), bad ? 15000 : 2500);
}

export function complain(error) {
  say(`Not saved: ${error.message}`, true);
}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  // By the origin, since fetch refuses an address that was opened with a password in it.
  const response = await fetch(location.origin + path, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.detail ?? response.statusText);
  return answer;
}

for (const button of document.querySelectorAll("[data-post]")) {
  button.addEventListener("click", async () => {
    if (button.dataset.ask && !confirm(button.dataset.ask)) return;
    button.disabled = true;
    try {
      await post(button.dataset.post);
      say("Sent");
      setTimeout(() => location.reload(), 2000); // time for a trap to answer
    } catch (error) {
      button.disabled = false;
      complain(error);
    }
  });
}

document.querySelector("[data-live]")?.addEventListener("change", (event) => event.currentTarget.submit());
