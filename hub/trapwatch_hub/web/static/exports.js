// One form serves every export, so Enter must press the button of the card that it is typed in.

const form = document.getElementById("exports");
const { trap, first, last, latitude, longitude } = form.elements;
const unplaced = JSON.parse(document.getElementById("unplaced")?.dataset.traps ?? "[]");

function check() {
  latitude.required = longitude.required = trap.value ? unplaced.includes(trap.value) : unplaced.length > 0;
  last.setCustomValidity(last.value && last.value < first.value ? "The last day is before the first" : "");
}

form.addEventListener("change", check);
form.addEventListener("submit", (event) => last.reportValidity() || event.preventDefault());
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("input")) return;
  event.preventDefault();
  event.target.closest(".card").querySelector("button")?.click();
});
check();
