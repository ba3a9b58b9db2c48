// The doctor's checks, shown as they come.

import { ask } from "./asking.js";

const MARKS = { ok: ["OK", "good"], warning: ["Warning", "warning"], failed: ["Failed", "bad"], skipped: ["Skipped", "quiet"] };
const dialog = document.getElementById("checks");

export async function showChecks(url, subject) {
  // A list of its own, since an earlier check may still be writing to the last one.
  const list = document.createElement("ul");
  const say = (text) => list.isConnected && (dialog.querySelector("[role=status]").textContent = text);
  dialog.querySelector("ul").replaceWith(list);
  dialog.querySelector("h2").textContent = `Check of ${subject}`;
  say("Checking… This can take half a minute, and disturbs no trainer.");
  dialog.showModal();
  try {
    for await (const line of lines(await ask(url, {}))) list.append(row(JSON.parse(line)));
    const [failed, warned] = ["bad", "warning"].map((tone) => list.querySelectorAll(`.${tone}`).length);
    say(`Done: ${list.children.length} checked, ${failed} failed, ${warned} with a warning.`);
  } catch (error) {
    say(`The check did not finish. ${error.message}`);
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop();
    yield* parts;
  }
}

function row(check) {
  const item = document.getElementById("check").content.cloneNode(true);
  const [text, tone] = MARKS[check.result];
  item.querySelector(".mark").classList.add(tone);
  const texts = { ".mark": text, b: check.name, ".message": check.message, p: check.fix };
  for (const [selector, value] of Object.entries(texts)) item.querySelector(selector).textContent = value;
  return item;
}
