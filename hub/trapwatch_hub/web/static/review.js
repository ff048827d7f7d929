// Reviewing. A button acts on the selection. A key does too, or else on the outlined crop.
import { NoAnswer, complain, get, newRequest, post, say } from "./actions.js";
import { beside, byKeyboard, cropOf, crops, cursor, grid, inNextRow, isInView, moveTo, numberOf, select, selected } from "./grid.js";
import { DEBRIS, askLabel, chip, known, offer } from "./labels.js";

const byId = (id) => document.getElementById(id);
const queue = JSON.parse(grid?.dataset.queue ?? "{}"); // taken once, so that no review can shift it
const undoable = JSON.parse(sessionStorage.undoable ?? "[]");
let start = 0;
let saving = Promise.resolve(); // one change at a time, in the order of the keys
let unsaved = 0;
let failed = [];
let undoing = null;

// Showing

const isDone = (crop) => crop.classList.contains("done");
const hasMore = () => queue.items.length >= queue.limit;

async function fetchCrops(numbers) {
  const holder = document.createElement("template");
  holder.innerHTML = await get(`/review/crops?${new URLSearchParams(numbers.map((number) => ["catch", number]))}`);
  return [...holder.content.children];
}

function layOut(tiles) {
  const reasons = new Map(queue.items.slice(start, start + queue.size));
  grid.replaceChildren(...tiles.flatMap((tile, at) => {
    const reason = reasons.get(numberOf(tile));
    const isFirst = !at || reason !== reasons.get(numberOf(tiles[at - 1]));
    return isFirst ? [Object.assign(document.createElement("h2"), { className: "section", textContent: reason }), tile] : [tile];
  }));
  byId("place").textContent = `${start + 1} to ${start + reasons.size} of ${queue.items.length}${hasMore() ? "+" : ""}`;
  byId("previous").disabled = !start;
  byId("next").disabled = start + queue.size >= queue.items.length && !hasMore();
  select([], false);
  showSaving();
  if (byKeyboard) moveTo(tiles[0]);
}

async function turnTo(first) {
  if (first + queue.size > queue.items.length && hasMore()) {
    const query = new URLSearchParams(location.search);
    query.set("limit", (queue.limit *= 2));
    const [had, more] = [new Set(queue.items.map(([number]) => number)), await get(`/api/queue?${query}`)];
    queue.items = queue.items.concat(more.filter(([number]) => !had.has(number)));
    queue.limit = more.length < queue.limit ? Infinity : queue.items.length;
  }
  const numbers = queue.items.slice(first, first + queue.size).map(([number]) => number);
  if (!numbers.length) return layOut(crops());
  const tiles = await fetchCrops(numbers);
  start = first;
  scrollTo(0, 0);
  layOut(tiles);
}

// In place, so that the selection and the focus stay.
async function showAsTheyAre(numbers) {
  const here = numbers.filter(cropOf);
  for (const tile of here.length ? await fetchCrops(here) : []) {
    const crop = cropOf(numberOf(tile));
    Object.assign(crop.dataset, tile.dataset);
    crop.classList.toggle("done", isDone(tile));
    crop.replaceChildren(...tile.children);
  }
}

function showSaving() {
  const numbers = new Set(failed.flatMap((change) => change.numbers));
  for (const crop of crops()) crop.classList.toggle("failed", numbers.has(numberOf(crop)));
  byId("retry").hidden = !failed.length;
  byId("undo").disabled = !undoable.length && !unsaved;
  sessionStorage.undoable = JSON.stringify(undoable.slice(-100));
}

// A label keeps its digit for as long as the farm has it.
function showLabels() {
  const choices = new Map(known().map((choice) => [choice.label, choice]));
  const digits = JSON.parse(localStorage.digits ?? "[]").map((label) => (choices.has(label) ? label : null));
  for (const label of choices.keys()) {
    if (!digits.includes(label)) digits[digits.includes(null) ? digits.indexOf(null) : digits.length] = label;
  }
  localStorage.digits = JSON.stringify(digits);
  byId("labels").replaceChildren(...digits.slice(0, 9).flatMap((label, at) => {
    if (label === null) return [];
    const button = chip(choices.get(label));
    button.append(Object.assign(document.createElement("kbd"), { textContent: (button.dataset.key = at + 1) }));
    button.onclick = (event) => judge(targetsOf(event), choices.get(label));
    return [button];
  }));
}

async function loadLabels() {
  offer(await get("/api/labels"));
  showLabels();
}

// Saving

// `send` must be safe to call again. One that the hub refused is not kept, since it would be refused again.
function save(change) {
  unsaved++;
  for (const number of change.numbers) cropOf(number)?.classList.add("saving");
  showSaving();
  saving = saving.then(change.send).catch((error) => {
    if (error instanceof NoAnswer || error.status >= 500) failed.push(change);
    complain(error);
  }).finally(() => {
    unsaved--;
    for (const number of change.numbers) cropOf(number)?.classList.remove("saving");
    showSaving();
  });
}

function targetsOf(event) {
  const byKey = !event.isTrusted || !event.detail;
  if (selected().length) return selected();
  if (!byKey || !cursor()) say("Select some crops first");
  else if (isInView(cursor())) return [cursor()];
  else moveTo(crops().find(isInView) ?? cursor()); // the page was scrolled, so first show which one a key means
  return [];
}

// With no choice, each crop is confirmed as what it shows.
function judge(targets, choice) {
  if (!targets.length) return;
  const [numbers, request] = [targets.map(numberOf), newRequest()];
  let verdicts;
  select(targets, false);
  if (cursor()) moveTo(beside(targets.at(-1), 1) ?? targets.at(-1));
  failed = failed.filter((change) => !change.numbers.every((number) => numbers.includes(number)));
  save({ numbers, async send() {
    verdicts ??= targets.map(({ dataset: seen }) => ({ catch: Number(seen.catch), version: Number(seen.version), label: seen.label, ...choice }));
    const answer = await post("/api/reviews", { verdicts, request });
    if (answer.verdicts.length && !undoable.some(({ review }) => review === answer.review)) undoable.push({ review: answer.review, numbers });
    await showAsTheyAre(numbers);
    if (choice && choice !== DEBRIS && !known().some(({ label }) => label === choice.label)) await loadLabels();
    for (const { catch: number } of answer.conflicts) cropOf(number)?.classList.add("theirs");
    if (answer.conflicts.length) say(`Someone else has just reviewed ${answer.conflicts.length} of these. Their labels stand, and are shown now.`, true);
    else if (!failed.length) say(choice ? `${numbers.length} marked as ${answer.verdicts[0].label}` : `${numbers.length} confirmed`);
  } });
}

function undo() {
  let last;
  save({ numbers: [], async send() {
    if (!(last ??= undoable.pop())) return;
    const restored = await post(`/api/reviews/${last.review}/undo`);
    await showAsTheyAre(last.numbers);
    if (cursor()) moveTo(cropOf(last.numbers[0]));
    await loadLabels();
    const left = last.numbers.length - restored.length;
    say(`${restored.length} put back${left ? `, and ${left} left as someone has labelled them since` : ""}`);
  } });
}

function putBack(targets) {
  const reviewed = targets.filter(isDone).map((crop) => [numberOf(crop), crop.dataset.review]);
  const numbers = reviewed.map(([number]) => number);
  select(targets, false);
  save({ numbers, async send() {
    for (const [number, review] of reviewed) await post(`/api/reviews/${review}/undo?catch=${number}`);
    await showAsTheyAre(numbers);
  } });
}

// Looking

function enlarge([crop]) {
  if (!crop) return;
  const [dialog, { src, naturalWidth: width, naturalHeight: height }] = [byId("zoom"), crop.querySelector("img")];
  const [x0, y0, x1, y1] = crop.dataset.box ? crop.dataset.box.split(" ").map(Number) : [0, 0, width, height];
  const set = (part, values) => Object.entries(values).forEach((pair) => dialog.querySelector(part).setAttribute(...pair));
  set("svg", { viewBox: `0 0 ${width} ${height}` });
  set("image", { href: src, width, height });
  set("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0 });
  set("a", { href: `/catches/${crop.dataset.catch}/card` });
  dialog.querySelector("h2").textContent = crop.title;
  dialog.showModal();
}

async function showSimilar(targets) {
  if (!targets.length) return;
  await saving;
  const query = new URLSearchParams(targets.slice(0, 100).map((crop) => ["like", crop.dataset.catch]));
  query.set("trap", new URLSearchParams(location.search).get("trap") ?? "");
  location.search = query;
}

// Keys

// Digits go by their place, as do letters on a keyboard of another script.
function keyOf({ code, key }) {
  if (/^(Digit|Numpad)\d$/.test(code) && !key.startsWith("Arrow")) return code.at(-1);
  return key.length === 1 && !/[ -~]/.test(key) && code.startsWith("Key") ? code.at(-1).toLowerCase() : key.toLowerCase();
}

function onKey(event) {
  if (document.querySelector("dialog[open]") || event.altKey || event.target.matches("input, select")) return;
  const key = keyOf(event);
  if (event.ctrlKey || event.metaKey) return key === "z" && undo();
  if (key === "enter" && event.target.matches("a, button:not(.crop)")) return;
  const moves = { arrowleft: [beside, -1], arrowright: [beside, 1], arrowup: [inNextRow, -1], arrowdown: [inNextRow, 1] };
  const button = [...document.querySelectorAll("[data-key]:not([hidden])")].find((one) => one.dataset.key === key);
  if (moves[key]) moveTo(cursor() ? moves[key][0](cursor(), moves[key][1]) : crops()[0], event.shiftKey);
  else if (key === "escape") select(crops(), false);
  else if (!button) return;
  // After an undo that has yet to move the cursor back, a key waits its turn. A held key must not run on.
  else if (!event.repeat) undoing ? undoing.then(() => button.click()) : button.click();
  event.preventDefault();
}

if (grid) {
  const turn = (pages) => () => (saving = saving.then(() => turnTo(start + pages * queue.size)).catch(() => say("The hub did not answer. Try again.", true)));
  const actions = {
    confirm: (event) => judge(targetsOf(event)),
    debris: (event) => judge(targetsOf(event), DEBRIS),
    back: (event) => putBack(targetsOf(event)),
    enlarge: (event) => enlarge(targetsOf(event)),
    similar: (event) => showSimilar(targetsOf(event)),
    async other(event) {
      const targets = targetsOf(event);
      const choice = targets.length && (await askLabel("Another label"));
      if (choice) judge(targets, choice);
    },
    all() {
      const open = crops().filter((crop) => !isDone(crop));
      selected().length ? select(crops(), false) : select(open.length ? open : crops(), true);
    },
    undo() {
      undo();
      const mine = (undoing = saving.then(() => undoing === mine && (undoing = null)));
    },
    retry: () => failed.splice(0).forEach(save),
    previous: turn(-1),
    next: turn(1),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  // A click on the toolbar leaves the focus in the grid, so that Enter still confirms.
  document.querySelector(".toolbar").addEventListener("mousedown", (event) => event.preventDefault());
  document.addEventListener("keydown", onKey);
  addEventListener("beforeunload", (event) => (unsaved || failed.length) && event.preventDefault());
  showLabels();
  layOut(crops());
}
