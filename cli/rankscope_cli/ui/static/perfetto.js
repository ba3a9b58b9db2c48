// Hands a trace to the Perfetto UI, which drops every message until it answers PING with PONG.

import { pause } from "./asking.js";

const TIMEOUT_SECONDS = 60;

export async function openInPerfetto(title, fetchTrace) {
  const url = new URL(document.body.dataset.perfetto);
  // First, since a browser lets a tab open only just after a click.
  const tab = window.open(url);
  if (!tab) throw new Error("The browser blocked Perfetto's tab. Allow pop-ups for this page, and try again.");
  const trace = await read(fetchTrace).catch((error) => {
    tab.close();
    throw error;
  });
  // The origin is named so that the trace reaches no other site, wherever the tab has gone.
  if (await answers(tab, url.origin)) tab.postMessage({ perfetto: { title, ...trace } }, url.origin, [trace.buffer]);
}

async function read(fetchTrace) {
  const response = await fetchTrace();
  const fileName = /filename="(.*)"/.exec(response.headers.get("Content-Disposition"))[1];
  const broken = new Error(`${fileName} did not arrive whole. Try again, or fetch it with rankscope get.`);
  return { fileName, buffer: await response.arrayBuffer().catch(() => Promise.reject(broken)) };
}

async function answers(tab, origin) {
  let heard = false;
  const listen = (event) => (heard ||= event.source === tab && event.origin === origin && event.data === "PONG");
  window.addEventListener("message", listen);
  for (const end = Date.now() + 1000 * TIMEOUT_SECONDS; !heard && !tab.closed && Date.now() < end; await pause(100)) {
    tab.postMessage("PING", "*"); // while it loads, the tab has no origin to name
  }
  window.removeEventListener("message", listen);
  if (heard || tab.closed) return heard;
  throw new Error(`Perfetto at ${origin} did not answer. Download the trace, or start rankscope ui again with --perfetto URL.`);
}
