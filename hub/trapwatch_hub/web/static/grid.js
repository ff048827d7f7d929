// The grid of crops: which are selected, and which one the keys act on.

export const grid = document.getElementById("crops");
export const crops = () => [...grid.querySelectorAll(".crop")];
export const numberOf = (crop) => Number(crop.dataset.catch);
export const cropOf = (number) => grid.querySelector(`[data-catch="${number}"]`);
export const selected = () => crops().filter((crop) => crop.ariaPressed === "true");
export const cursor = () => grid.querySelector(".cursor");
export const byKeyboard = !matchMedia("(pointer: coarse)").matches;

export function select(some, on) {
  for (const crop of some) crop.ariaPressed = String(on);
  document.getElementById("all").firstChild.textContent = selected().length ? `Deselect ${selected().length}` : "Select all";
}

function mark(crop) {
  cursor()?.classList.remove("cursor");
  crop?.classList.add("cursor");
}

export function moveTo(crop, extend = false) {
  if (!crop) return;
  const ends = [cursor() ?? crop, crop].map((one) => crops().indexOf(one));
  if (extend) select(crops().slice(Math.min(...ends), Math.max(...ends) + 1), true);
  mark(crop);
  crop.focus();
  if (!isInView(crop)) crop.scrollIntoView({ block: "center" });
}

export function isInView(crop) {
  const { top, bottom } = crop.getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > 0 && middle < document.querySelector(".toolbar").getBoundingClientRect().top;
}

export const beside = (crop, step) => crops()[crops().indexOf(crop) + step];

export function inNextRow(crop, step) {
  const from = crop.getBoundingClientRect();
  const at = crops().indexOf(crop);
  const ahead = step > 0 ? crops().slice(at) : crops().slice(0, at).reverse();
  const boxes = ahead.map((one) => [one, one.getBoundingClientRect()]).filter(([, box]) => box.top !== from.top);
  const row = boxes.filter(([, box]) => box.top === boxes[0][1].top);
  row.sort(([, a], [, b]) => Math.abs(a.left - from.left) - Math.abs(b.left - from.left));
  return row[0]?.[0];
}

grid?.addEventListener("click", (event) => {
  const crop = event.target.closest(".crop");
  if (!crop) return;
  if (!event.shiftKey) select([crop], crop.ariaPressed !== "true");
  if (event.pointerType === "touch") mark(null);
  else moveTo(crop, event.shiftKey);
});
// Tab moves the cursor too. A click must not, before it has selected the run that it ends.
grid?.addEventListener("keyup", (event) => event.key === "Tab" && mark(event.target.closest(".crop")));
grid?.addEventListener("keydown", (event) => event.key.length === 1 && mark(event.target.closest(".crop")));
