// What the buttons do.

import { ask } from "./asking.js";
import { showChecks } from "./checks.js";
import { keepCurrent } from "./live.js";
import { openInPerfetto } from "./perfetto.js";

const failure = document.getElementById("failure");

async function whileBusy(button, work) {
  if (button.hasAttribute("aria-busy")) return;
  button.setAttribute("aria-busy", "true");
  failure.hidden = true;
  try {
    await work();
  } catch (error) {
    failure.querySelector("span").textContent = error.message;
    failure.hidden = false;
  }
  button.removeAttribute("aria-busy");
}

async function follow(url, fields) {
  const response = await ask(url, fields);
  location.assign((await response.json()).page);
}

async function offerNamespaces() {
  const list = document.getElementById("namespaces");
  // They are only suggestions: any name can be typed.
  const names = await ask(list.dataset.from).then((response) => response.json(), () => []);
  list.replaceChildren(...names.map((name) => new Option(name)));
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const { profile, side, locate, check, of, trace, title } = button?.dataset ?? {};
  if (profile) whileBusy(button, () => follow(profile, { side, window: document.getElementById("window").value }));
  if (locate) whileBusy(button, () => follow(locate, {}));
  if (check) showChecks(check, of);
  if (trace && event.detail < 2) whileBusy(button, () => openInPerfetto(title, () => ask(trace)));
  if (failure.contains(button)) failure.hidden = true;
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { merge, title } = form.dataset;
  if (!merge) return;
  event.preventDefault();
  const ranks = form.elements.ranks.value;
  whileBusy(form.querySelector("button"), () => openInPerfetto(`${title} ranks ${ranks}`, () => ask(merge, { ranks })));
});

// A picture cannot say why it is missing. Its address can.
function explain(image) {
  const notice = Object.assign(document.createElement("p"), { className: "notice warning lines" });
  ask(image.src).then(
    () => (notice.textContent = "The picture did not arrive. Reload the page."),
    (error) => (notice.textContent = error.message),
  );
  image.replaceWith(notice);
}

document.addEventListener("error", ({ target }) => target.matches?.("main img") && explain(target), true);
for (const image of document.querySelectorAll("main img")) if (image.complete && !image.naturalWidth) explain(image);
document.getElementById("namespace").addEventListener("focus", offerNamespaces, { once: true });
keepCurrent();
