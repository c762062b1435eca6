// The text's words, shaded by surprisal. Pointing at one, tapping it or focusing it gives its figures.

import { ask, checkLength } from "./api.js";
import { $, counted, element, hasModifier } from "./dom.js";
import { box } from "./editor.js";
import limits from "./limits.js";
import { coalesced } from "./problems.js";

const HOTTEST_BITS = 16;
const HINT = $("figures").textContent;

const chips = () => [...$("tokens").querySelectorAll(".token")];

export const shade = coalesced("shade", async () => {
  try {
    checkLength(box.value);
    const texts = box.value.split("\n").filter((line) => line.trim());
    if (texts.length > limits.batch) {
      throw new Error(`The text is too long to shade: the server's limit is ${counted(limits.batch, "line")}.`);
    }
    const settings = { eos: false, per_token: true, whole_words: true, by_sentence: true };
    const { results } = await ask("v1/score", { texts, ...settings });
    show(results.map(({ per_token }) => per_token));
  } catch (error) {
    show([]); // The old shading is of another text.
    throw error;
  }
});

function show(lines) {
  const focused = chips().indexOf(document.activeElement);
  $("tokens").replaceChildren(...lines.map((words) => {
    const line = Object.assign(element("p", ""), { dir: "auto" });
    line.append(...words.map(chip));
    return line;
  }));
  $("figures").textContent = HINT;
  chips()[0]?.setAttribute("tabindex", 0);
  chips()[focused]?.focus();

  const words = lines.flat();
  const bits = words.filter(({ unknown }) => !unknown).map((word) => word.surprisal_bits);
  const mean = bits.reduce((sum, value) => sum + value, 0) / bits.length;
  $("summary").textContent = [
    bits.length && !bits.includes(null) && `${counted(bits.length, "token")} · ${mean.toFixed(1)} bits each`,
    words.length > bits.length && `${words.length - bits.length} unknown`,
  ].filter(Boolean).join(" · ");
}

/** An unknown word's score is that of all unknown words together, so it is never shaded by it. */
function chip({ token, surprisal_bits: bits, order, unknown }) {
  const heat = unknown || bits === null ? 1 : Math.min(bits / HOTTEST_BITS, 1) ** 1.5;
  const figure = bits === null ? "impossible" : `${bits.toFixed(1)} bits`;
  const title = unknown ? `${figure} as any unknown word` : figure + (order ? ` · ${order}-gram` : "");
  return Object.assign(element("span", unknown ? "token unknown" : "token", token, heat), { title, tabIndex: -1 });
}

for (const name of ["focusin", "pointerover"]) {
  $("tokens").addEventListener(name, ({ target }) => {
    if (target.matches(".token")) $("figures").textContent = `“${target.textContent}”: ${target.title}`;
  });
}

// The words are one stop for Tab, and the arrows move among them.
$("tokens").addEventListener("focusin", ({ target }) => {
  if (!target.matches(".token")) return;
  $("tokens").querySelector('[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});

$("tokens").addEventListener("keydown", (event) => {
  const all = chips();
  const at = all.indexOf(event.target);
  const forward = getComputedStyle(event.target).direction === "rtl" ? -1 : 1;
  const next = { ArrowLeft: at - forward, ArrowRight: at + forward, Home: 0, End: all.length - 1 }[event.key];
  if (next === undefined || hasModifier(event)) return;
  event.preventDefault();
  all[next]?.focus();
});

box.addEventListener("input", shade);
