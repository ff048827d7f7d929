// A liner's photo: relabel a box, or add an insect that the trap missed.
import { complain, get, newRequest, post, say } from "./actions.js";
import { DEBRIS, askLabel, known, offer, toneOf } from "./labels.js";
import { viewer } from "./viewer.js";

const byId = (id) => document.getElementById(id);
const svg = byId("card");
const layer = svg.querySelector("g");
const isOn = (id) => byId(id).ariaPressed === "true";
const undoable = [];
let card = JSON.parse(svg.dataset.card);

const sideOf = ([x0, y0, x1, y1]) => Math.sqrt((x1 - x0) * (y1 - y0));

function rectangle([x0, y0, x1, y1], className) {
  const rect = document.createElementNS(svg.namespaceURI, "rect");
  Object.entries({ x: x0, y: y0, width: x1 - x0, height: y1 - y0, class: className }).forEach((pair) => rect.setAttribute(...pair));
  return rect;
}

function show() {
  layer.replaceChildren(...card.insects.map((insect) => {
    const rect = rectangle(insect.box, `${toneOf(insect)}${`#${insect.catch}` === location.hash ? " sought" : ""}`);
    rect.append(Object.assign(document.createElementNS(svg.namespaceURI, "title"), { textContent: insect.label }));
    return rect;
  }));
  const labels = [...new Map(card.insects.map((insect) => [insect.label, insect])).values()];
  byId("counts").replaceChildren(...labels.map((one) => Object.assign(document.createElement("span"), {
    className: `key box ${toneOf(one)}`,
    textContent: `${card.insects.filter(({ label }) => label === one.label).length} ${one.label}`,
  })));
  byId("undo").disabled = !undoable.length;
}

// Whatever became of the change, the page then shows what the hub has.
async function change(path, body) {
  try {
    const answer = await post(path, body);
    if (answer.conflicts?.length) say("Someone else has just reviewed that one. Their label stands, and is shown now.", true);
    else if (answer.review) undoable.push(answer.review);
    return true;
  } catch (error) {
    complain(error);
  } finally {
    card = await get(`/api/photos/${card.number}`).catch(() => card);
    offer(Object.fromEntries([...known(), ...card.insects].map(({ label, role }) => [label, role])));
    show();
  }
}

async function relabel(insect) {
  const choice = await askLabel(`Now ${insect.label}`, [...known(), DEBRIS]);
  if (choice) change("/api/reviews", { verdicts: [{ catch: insect.catch, version: insect.version, ...choice }] });
}

async function add(box) {
  drawn(box);
  const choice = await askLabel("Add a missed insect", known());
  if (choice) await change(`/api/photos/${card.number}/catches`, { box: box.map(Math.round), request: newRequest(), ...choice });
  drawn(null);
}

function drawn(box) {
  svg.querySelector(".drawn")?.remove();
  if (box) svg.append(rectangle(box, "drawn"));
}

function onTap({ x, y }) {
  if (x < 0 || y < 0 || x > card.facts.width || y > card.facts.height) return;
  const slack = 6 / svg.getScreenCTM().a; // a finger is wider than a small box
  const near = card.insects.filter(({ box: [x0, y0, x1, y1] }) => x > x0 - slack && x < x1 + slack && y > y0 - slack && y < y1 + slack);
  const distance = ({ box: [x0, y0, x1, y1] }) => Math.hypot(x - (x0 + x1) / 2, y - (y0 + y1) / 2);
  if (near.length) return relabel(near.sort((one, other) => distance(one) - distance(other))[0]);
  const sides = card.insects.map(({ box }) => sideOf(box)).sort((one, other) => one - other);
  const half = (sides[sides.length >> 1] ?? card.facts.width / 50) / 2;
  add([x - half, y - half, x + half, y + half]);
}

const { zoom, centreOn } = viewer(svg, card.facts.width, card.facts.height, {
  onTap,
  onDraw: (box, isFinished) => (isFinished ? add(box) : drawn(box)),
  isDrawing: () => isOn("draw"),
});
byId("in").onclick = () => zoom(2);
byId("out").onclick = () => zoom(0.5);
byId("undo").onclick = async () => {
  const review = undoable.pop();
  if (!(await change(`/api/reviews/${review}/undo`))) undoable.push(review), show();
};
for (const id of ["boxes", "draw"]) {
  byId(id).onclick = () => {
    byId(id).ariaPressed = String(!isOn(id));
    layer.classList.toggle("hidden", !isOn("boxes"));
  };
}
show();
const sought = card.insects.find((insect) => `#${insect.catch}` === location.hash)?.box;
if (sought) centreOn((sought[0] + sought[2]) / 2, (sought[1] + sought[3]) / 2, Math.min(12 * sideOf(sought), card.facts.width));
