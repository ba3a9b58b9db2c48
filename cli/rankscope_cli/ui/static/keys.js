// The keyboard's shortcuts.

const help = document.getElementById("keys");
let isGoing = false;

function moveBy(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a)")];
  const row = rows[Math.max(0, rows.findIndex((row) => row.contains(document.activeElement)) + step)];
  (row?.querySelector("a[data-opens]") ?? row?.querySelector("a"))?.focus();
}

const ACTIONS = {
  "/": () => document.querySelector("main input[type=search]")?.focus(),
  "?": () => help.showModal(),
  j: () => moveBy(1),
  k: () => moveBy(-1),
};

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("input[type=search]") && !event.target.value) event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input:not([type=checkbox]), select, dialog")) return;
  const page = isGoing && [...document.querySelectorAll("nav a[data-key]")].find((link) => link.dataset.key === event.key);
  isGoing = event.key === "g";
  const action = page ? () => page.click() : ACTIONS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

document.getElementById("show-keys").addEventListener("click", ACTIONS["?"]);
