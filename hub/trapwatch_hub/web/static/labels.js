// The labels that a page offers, and the dialog that asks for one.

const dialog = document.getElementById("label");
const fields = dialog?.querySelector("form").elements;
const keyOf = (label) => label.normalize("NFKC").replace(/[\s_]+/g, "").toLowerCase();

export const DEBRIS = { label: "debris", role: "debris" };
export const known = () => [...fields.label.list.options].map(({ value, dataset }) => ({ label: value, role: dataset.role }));
export const toneOf = ({ label, role }) => `role-${label === "unknown" ? label : role}`;

export function offer(roles) {
  const options = Object.entries(roles).filter(([, role]) => role !== "debris").map(([label, role]) => {
    const option = new Option("", label);
    option.dataset.role = role;
    return option;
  });
  fields.label.list.replaceChildren(...options);
}

export function chip(choice) {
  return Object.assign(document.createElement("button"), { type: "button", className: `chip ${toneOf(choice)}`, textContent: choice.label });
}

// Gives a label and its role, or null. Each of `quick` answers with one tap.
export function askLabel(title, quick = []) {
  return new Promise((resolve) => {
    let chosen = null;
    dialog.querySelector("form").reset();
    dialog.querySelector("h2").textContent = title;
    fields.role.disabled = false;
    const buttons = quick.map((choice) => Object.assign(chip(choice), { onclick: () => ((chosen = choice), dialog.close()) }));
    document.getElementById("quick").replaceChildren(...buttons);
    dialog.returnValue = "";
    dialog.onclose = () => resolve(dialog.returnValue === "apply" ? { label: fields.label.value, role: fields.role.value } : chosen);
    dialog.showModal();
  });
}

// A label that the farm has keeps its role. The Labels page changes that.
fields?.label.addEventListener("input", () => {
  const match = known().find(({ label }) => keyOf(label) === keyOf(fields.label.value));
  fields.role.disabled = Boolean(match);
  if (match) fields.role.value = match.role;
});
