// What the buttons do.

import { ask, pause } from "./asking.js";
import { showChecks } from "./checks.js";
import { showLocalTimes } from "./clock.js";
import "./keys.js";
import { keepCurrent, showView } from "./live.js";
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

async function copy(button, text) {
  await navigator.clipboard.writeText(text).catch(() => Promise.reject(new Error("The browser did not allow the copy. Select the text instead.")));
  const label = button.textContent;
  button.textContent = "Copied";
  await pause(1200);
  button.textContent = label;
}

function filter(form) {
  const fields = [...new FormData(form)].filter(([name, value]) => value || form.elements[name].type === "hidden");
  showView(`?${new URLSearchParams(fields)}`);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.theme = document.getElementById("theme").value = theme;
  document.dispatchEvent(new Event("themechange"));
}

async function offerNamespaces() {
  const list = document.getElementById("namespaces");
  // They are only suggestions: any name can be typed.
  const names = await ask(list.dataset.from).then((response) => response.json(), () => []);
  list.replaceChildren(...names.map((name) => new Option(name)));
}

document.addEventListener("click", (event) => {
  const view = event.target.closest("a[data-view]");
  if (view && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    showView(view.search);
  }
  const button = event.target.closest("button");
  const { profile, side, locate, check, of, trace, title } = button?.dataset ?? {};
  if (profile) whileBusy(button, () => follow(profile, { side, window: document.getElementById("window").value }));
  if (locate) whileBusy(button, () => ask(locate, {}).then(() => location.reload()));
  if (button?.dataset.copy) whileBusy(button, () => copy(button, button.dataset.copy));
  if (check) showChecks(check, of);
  if (trace && event.detail < 2) whileBusy(button, () => openInPerfetto(title, () => ask(trace)));
  if (failure.contains(button)) failure.hidden = true;
});

let typing;
document.addEventListener("input", ({ target }) => {
  if (target.id === "theme") setTheme(target.value);
  if (!target.form?.matches(".filters")) return;
  clearTimeout(typing);
  typing = setTimeout(filter, target.type === "search" ? 200 : 0, target.form);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches(".filters")) event.preventDefault();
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
document.getElementById("namespace")?.addEventListener("focus", offerNamespaces, { once: true });
document.getElementById("zone").textContent = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
setTheme(localStorage.theme ?? "");
showLocalTimes(document);
keepCurrent();
