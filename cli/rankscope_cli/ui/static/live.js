// Keeps the page current. It changes only what differs, so that focus, ticks, typing and a selection survive.

import { GONE, pause } from "./asking.js";
import { showLocalTimes } from "./clock.js";

const main = document.querySelector("main");
const stale = document.getElementById("stale");

export async function keepCurrent() {
  for (let took = 0; Number(main.dataset.refresh); ) {
    // A namespace that is slow to list is asked less often.
    await pause(Math.min(Math.max(1000 * main.dataset.refresh, 4 * took), 60_000));
    while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const began = performance.now();
    await refreshOrSayWhy();
    took = performance.now() - began;
  }
}

// Another order or filter, without leaving the page.
export function showView(search) {
  history.replaceState(null, "", search);
  return refreshOrSayWhy();
}

async function refreshOrSayWhy() {
  const why = await refresh().catch(() => GONE);
  stale.hidden = !why;
  stale.textContent = why ? `This page may be out of date. ${why}` : "";
}

let latest = 0;

async function refresh() {
  const own = ++latest;
  const response = await fetch(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (own !== latest) return;
  const fresh = page.querySelector("main");
  if (!fresh) return page.body.textContent;
  const isPassing = response.status >= 500 && !document.getElementById("problem");
  if (isPassing) return page.getElementById("sentence").textContent;
  document.title = page.title;
  showLocalTimes(fresh);
  update(main, fresh);
  document.dispatchEvent(new Event("refreshed"));
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("aria-busy")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== "open" && name !== "style") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.hasAttribute("data-drawn")) return; // a script fills it

  // Rows have ids, so that a button which has the focus never becomes another workload's.
  const spare = new Map([...old.childNodes].map((node) => [kind(node), []]));
  for (const node of old.childNodes) spare.get(kind(node)).push(node);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([kept, node], place) => {
    // Moving an element takes its focus and its selection, so what stands in its way makes room instead.
    const stays = kept?.parentNode === old && (kept.contains(document.activeElement) || isSelected(kept));
    while (stays && old.childNodes[place] !== kept) old.childNodes[place].remove();
    if (old.childNodes[place] !== (kept ?? node)) old.insertBefore(kept ?? node, old.childNodes[place] ?? null);
    if (kept) update(kept, node);
  });
}

const kind = (node) => `${node.nodeName} ${node.id ?? ""}`;
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
