// The user's finished sentences. They stay in this tab's memory, and go out with each request.

import { $, counted, element } from "./dom.js";
import { box, place } from "./editor.js";
import limits from "./limits.js";

const SHOWN = 5;

let earlier = []; // from texts that have since been cleared
let current = []; // from the text in the box
let shown = null;
const forgotten = new Set();
const samples = []; // { prompt, text }: the model's words are not the user's

const isSampled = (sentence) =>
  samples.some(({ prompt, text }) => text.includes(sentence) && !prompt.includes(sentence));

/** Returns the newest sentences that fit in a request, oldest first, without one that is being edited. */
export function history({ typed, following } = place()) {
  if (!$("learn").checked) return [];
  const intact = current.filter((sentence) => typed.includes(sentence) || following.includes(sentence));
  const newestFirst = new Set([...earlier, ...intact].reverse());
  let room = limits.history;
  const fitting = [...newestFirst].filter((sentence) => (room -= sentence.length) >= 0);
  return fitting.slice(0, limits.batch).reverse();
}

/** Takes the sentences before the caret, and keeps those in the `rest`. Tells if any changed. */
export function learn(sentences, rest) {
  if (!$("learn").checked) return false;
  const before = history().join("\n");
  const later = current.filter((sentence) => rest.includes(sentence));
  current = [...sentences, ...later].filter((sentence) => !forgotten.has(sentence) && !isSampled(sentence));
  current = [...new Set(current)];
  show();
  return history().join("\n") !== before;
}

export const ignoreSample = (prompt, text) => samples.push({ prompt, text });

function forget(sentences) {
  for (const sentence of sentences) forgotten.add(sentence);
  [earlier, current] = [earlier, current].map((list) => list.filter((each) => !forgotten.has(each)));
  changed();
}

function changed() {
  show();
  $("learning").dispatchEvent(new Event("historychange"));
}

function show() {
  const sentences = history();
  if (shown === sentences.join("\n")) return; // A button that is being pressed must stay.
  shown = sentences.join("\n");
  const rows = sentences.slice(-SHOWN).reverse().map((sentence) => {
    const button = Object.assign(element("button", "quiet", "Forget"), { ariaLabel: `Forget “${sentence}”` });
    button.addEventListener("click", () => forget([sentence]));
    const row = element("li", "");
    row.append(Object.assign(element("span", "sentence", sentence), { dir: "auto" }), button);
    return row;
  });
  $("history").replaceChildren(...rows);
  $("learned").textContent = `${counted(sentences.length, "sentence")} learned`;
  $("forget").disabled = !sentences.length;
}

// Replacing the whole text is like sending a message: what it taught stays. An edit unlearns.
box.addEventListener("beforeinput", () => {
  if (!box.value || box.selectionEnd - box.selectionStart < box.value.length) return;
  [earlier, current] = [[...earlier, ...current], []];
  forgotten.clear();
  samples.length = 0;
});

$("learn").addEventListener("change", changed);
$("forget").addEventListener("click", () => forget([...earlier, ...current]));
show();
