// The grid of crops. A key or button acts on the selection, or else on the crop that has the focus.
import { complain, post, say } from "./actions.js";

const crops = [...document.querySelectorAll(".crop")];
const byId = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");
const undoable = [];
let cursor = 0;
let saving = Promise.resolve(); // one change at a time, in the order of the keys
let unsaved = 0;

const isSelected = (crop) => crop.ariaPressed === "true";
const isDone = (crop) => crop.classList.contains("done");
const selected = () => crops.filter(isSelected);

function select(some, on) {
  for (const crop of some) crop.ariaPressed = String(on);
  byId("all").firstChild.textContent = selected().length ? `Deselect ${selected().length}` : "Select all";
}

function moveTo(index, extend = false) {
  index = Math.max(0, Math.min(crops.length - 1, index));
  if (extend) select(crops.slice(Math.min(cursor, index), Math.max(cursor, index) + 1), true);
  crops[cursor].classList.remove("cursor");
  cursor = index;
  crops[cursor].classList.add("cursor");
  crops[cursor].focus();
}

function inNextRow(step) {
  const from = crops[cursor].getBoundingClientRect();
  const ahead = step > 0 ? crops.slice(cursor) : crops.slice(0, cursor).reverse();
  const boxes = ahead.map((crop) => [crop, crop.getBoundingClientRect()]).filter(([, box]) => box.top !== from.top);
  const row = boxes.filter(([, box]) => box.top === boxes[0][1].top);
  row.sort(([, a], [, b]) => Math.abs(a.left - from.left) - Math.abs(b.left - from.left));
  return row.length ? crops.indexOf(row[0][0]) : cursor;
}

function show(crop, { label, role, done }) {
  Object.assign(crop.dataset, { label, role });
  crop.querySelector("b").textContent = label;
  crop.classList.toggle("done", done);
}

function save(change) {
  unsaved++;
  saving = saving.then(change).catch(complain).finally(() => {
    unsaved--;
    byId("undo").disabled = !undoable.length;
  });
}

// With no label, each crop is confirmed as what it shows.
function judge(label, role) {
  const byKeyboard = crops[cursor].classList.contains("cursor");
  const targets = selected().length ? selected() : byKeyboard ? [crops[cursor]] : [];
  if (!targets.length) return say("Select some crops first");
  select(targets, false);
  if (byKeyboard) moveTo(crops.indexOf(targets.at(-1)) + 1);
  byId("undo").disabled = false;
  save(async () => {
    const before = new Map(targets.map((crop) => [Number(crop.dataset.catch), { ...crop.dataset, done: isDone(crop), crop }]));
    const verdicts = [...before].map(([number, was]) => ({ catch: number, label: label ?? was.label, role: role ?? was.role }));
    const answer = await post("/api/reviews", { verdicts });
    for (const verdict of answer.verdicts) show(before.get(verdict.catch).crop, { ...verdict, done: true });
    undoable.push({ review: answer.review, before });
    say(label ? `${targets.length} marked as ${label}` : `${targets.length} confirmed`);
  });
}

function undo() {
  save(async () => {
    if (!undoable.length) return;
    const restored = await post(`/api/reviews/${undoable.at(-1).review}/undo`);
    const { before } = undoable.pop();
    for (const number of restored) show(before.get(number).crop, before.get(number));
    say(`${restored.length} put back`);
  });
}

async function nextPage({ currentTarget: { dataset } }) {
  await saving;
  // What was reviewed leaves the queue, so only the rest is skipped.
  const staying = crops.filter((crop) => "keepsDone" in dataset || !isDone(crop));
  const url = new URL(location);
  url.searchParams.set("skip", Number(dataset.skip) + staying.length);
  location = url;
}

function onKey(event) {
  if (dialog.open || event.altKey || event.target.matches("input, select")) return;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return key === "z" && undo();
  const moves = { arrowleft: () => cursor - 1, arrowright: () => cursor + 1, arrowup: () => inNextRow(-1), arrowdown: () => inNextRow(1) };
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);
  if (key === "enter" && event.target.matches("a, button:not(.crop)")) return;
  if (moves[key]) moveTo(moves[key](), event.shiftKey);
  else if (key === "escape") select(crops, false);
  else if (button) event.repeat || button.click(); // a held key must not run through the page
  else return;
  event.preventDefault();
}

if (crops.length) {
  crops.forEach((crop, index) =>
    crop.addEventListener("click", (event) => {
      if (!event.shiftKey) select([crop], !isSelected(crop));
      if (event.pointerType === "touch") crops[cursor].classList.remove("cursor");
      else moveTo(index, event.shiftKey);
    }),
  );
  for (const button of document.querySelectorAll(".toolbar [data-label]")) {
    button.addEventListener("click", () => judge(button.dataset.label, button.dataset.role));
  }
  byId("confirm").addEventListener("click", () => judge());
  byId("undo").addEventListener("click", undo);
  byId("all").addEventListener("click", () => (selected().length ? select(crops, false) : select(crops.filter((crop) => !isDone(crop)), true)));
  byId("other").addEventListener("click", () => dialog.showModal());
  byId("next")?.addEventListener("click", nextPage);
  // A click on the toolbar leaves the focus in the grid, so that Enter still confirms.
  document.querySelector(".toolbar").addEventListener("mousedown", (event) => event.preventDefault());
  const { label, role } = dialog.querySelector("form").elements;
  label.addEventListener("input", () => {
    role.value = [...label.list.options].find((option) => option.value === label.value)?.dataset.role ?? role.value;
  });
  dialog.addEventListener("close", () => {
    if (dialog.returnValue === "apply") judge(label.value, role.value);
    dialog.returnValue = "";
  });
  document.addEventListener("keydown", onKey);
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
  if (!matchMedia("(pointer: coarse)").matches) moveTo(0);
}
