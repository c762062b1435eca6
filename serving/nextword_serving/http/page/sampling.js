// Generating text into the box, and getting the prompt back so that a sample can be repeated.

import { stream } from "./api.js";
import { $ } from "./dom.js";
import { box, replace, spaced } from "./editor.js";
import { ignoreSample } from "./learning.js";
import limits from "./limits.js";
import { report } from "./problems.js";
import { shade } from "./shading.js";
import { suggestionsAt } from "./suggestions.js";

const SEEDS = 1_000_000;

let request = null; // the AbortController of a generation under way
let last = null; // { prompt, text, seed } of the latest sample

/** Continues the last sentence, or begins a new line if the model finds that one finished. */
async function generate(sample) {
  const settings = {
    stream: true,
    skip_unknown: true,
    seed: sample.seed,
    temperature: $("temperature").valueAsNumber,
    top_p: $("top-p").valueAsNumber < 1 ? $("top-p").valueAsNumber : null,
    max_tokens: $("length").valueAsNumber,
  };
  // A final space ends the last word, but a comma may still take its place.
  const words = sample.prompt.replace(/(?<=\S) +$/, "");
  const { attaching } = await suggestionsAt({ typed: sample.prompt, selected: "", following: "" }, [], request);
  for (const prompt of [sample.prompt, `${words}\n`]) {
    const isSpaced = prompt === sample.prompt && prompt !== words;
    let text = "";
    for await (const piece of stream("v1/generate", { prompt, ...settings }, request)) {
      request.signal.throwIfAborted();
      const added = (text += piece.text).slice(prompt.length);
      if (!added) continue;
      box.value = sample.text = isSpaced ? words + spaced(added, attaching) : text;
      box.scrollTop = box.scrollHeight;
      shade();
    }
    if (text !== prompt || !prompt.trim()) return;
  }
}

async function run(prompt, seed) {
  if (box.value !== prompt) replace(0, box.value.length, prompt);
  const sample = { prompt, text: prompt, seed };
  request = new AbortController();
  $("generate").textContent = "Stop";
  $("sampled").hidden = true;
  report("generate");
  await generate(sample).catch((error) => report("generate", error));
  request = null;
  $("generate").textContent = "Generate";
  if (sample.text === prompt) return;
  ignoreSample(prompt, sample.text);
  if (box.value !== sample.text) return; // The user has typed on.
  box.value = prompt; // As one edit of the prompt, the sample can be undone.
  replace(0, prompt.length, sample.text);
  last = sample;
  $("used-seed").textContent = `Sampled with seed ${seed}`;
  $("sampled").hidden = false;
}

$("length").max = limits.newTokens;

$("sampling").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!request) run(box.value, $("seed").value ? $("seed").valueAsNumber : Math.floor(Math.random() * SEEDS));
});

$("generate").addEventListener("click", (event) => {
  if (!request) return;
  event.preventDefault();
  request.abort();
});

$("repeat").addEventListener("click", () => $("sampling").reportValidity() && run(last.prompt, last.seed));
$("restore").addEventListener("click", () => replace(0, box.value.length, last.prompt));

// After an edit, going back to the prompt would lose what was typed.
box.addEventListener("input", () => {
  request?.abort();
  $("sampled").hidden = !last || ![last.prompt, last.text].includes(box.value);
});

for (const id of ["temperature", "top-p"]) {
  const showValue = () => ($(`${id}-value`).value = $(id).valueAsNumber.toFixed(id === "top-p" ? 2 : 1));
  $(id).addEventListener("input", showValue);
  showValue();
}
