// Follows a teaching, uploads a bundle, and ticks traps.
import { complain, get, post, say } from "./actions.js";

const progress = document.getElementById("teaching");
const ticks = [...document.querySelectorAll("[name=traps]")];

async function follow() {
  const job = await get("/api/teachings/latest").catch(() => null);
  if (job && !job.is_running) return location.reload();
  if (job) [progress.firstElementChild.value, progress.lastElementChild.textContent] = [job.steps_done, job.step];
  setTimeout(follow, 700);
}
if (progress) follow();

document.getElementById("upload").addEventListener("change", ({ target }) => {
  say("Uploading");
  post("/api/models", target.files[0]).then(() => location.reload(), complain);
});
document.getElementById("every").addEventListener("click", () => {
  const on = ticks.some((tick) => !tick.checked);
  for (const tick of ticks) tick.checked = on;
});
document.getElementById("roll-out").addEventListener("submit", (event) => {
  if (ticks.some((tick) => tick.checked)) return;
  event.preventDefault();
  say("Tick a trap first");
});
