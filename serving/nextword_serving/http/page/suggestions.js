// The list of next words, and accepting one of them however far the server lags behind the keys.

import { ask, checkLength } from "./api.js";
import { $, element, hasModifier } from "./dom.js";
import { box, insert, isSamePlace, keepSpace, place, whenComposed } from "./editor.js";
import { history, learn } from "./learning.js";
import { coalesced, report } from "./problems.js";

const SUGGESTIONS = 8;
const ACCEPT_MS = 2000; // later than this, a word would surprise someone who has typed on

let asked = null; // the place of the latest request for the list
let offer = null; // { at, answer, unlearned }
let chosen = 0;
let isHidden = false;
const waiting = []; // { at, pick, erased } for each acceptance whose suggestions have not arrived

/** Returns the server's suggestions for a place in the text. */
export async function suggestionsAt(at, sentences, request) {
  checkLength(at.typed + at.selected + at.following);
  const personal = sentences.length ? { history: sentences } : {};
  return ask("v1/suggest", { ...at, ...personal, k: SUGGESTIONS }, request);
}

export const suggest = coalesced("suggest", async () => {
  const [at, sentences] = [(asked = place()), history()];
  try {
    const [answer, unlearned] = await Promise.all([
      suggestionsAt(at, sentences),
      sentences.length ? suggestionsAt(at, []) : null,
    ]);
    offer = { at, answer, unlearned: (unlearned ?? answer).suggestions.map(({ token }) => token) };
  } catch (error) {
    offer = null;
    throw error;
  } finally {
    show();
  }
  if (isFresh() && learn(offer.answer.sentences, at.selected + at.following)) suggest();
  if (offer.answer.model !== $("model").dataset.name) await showModel();
});

const isFresh = () => offer && isSamePlace(offer.at, place());

async function showModel() {
  const { model, tokenizer, vocabulary } = await ask("health");
  $("model").dataset.name = model;
  $("model").textContent = `${model} · ${vocabulary.toLocaleString("en")} tokens · ${tokenizer} tokenizer`;
}

function percent(probability) {
  return probability < 0.0001 ? "<0.01%" : `${(100 * probability).toFixed(probability < 0.01 ? 2 : 1)}%`;
}

/** Returns the chosen suggestion. The choice counts arrow keys, so it outlasts a stale list. */
const chosenOf = (suggestions, choice) => suggestions.at(choice % suggestions.length);

function show() {
  const suggestions = (!isHidden && offer?.answer.suggestions) || [];
  const most = Math.max(...suggestions.map(({ probability }) => probability));
  const rows = suggestions.map((suggestion, index) => {
    const { token, probability } = suggestion;
    const row = element("li", offer.unlearned.includes(token) ? "" : "learned");
    const ariaSelected = suggestion === chosenOf(suggestions, chosen);
    Object.assign(row, { id: `suggestion-${index}`, role: "option", ariaSelected });
    row.append(
      element("span", "word", token),
      element("span", "bar", "", probability / most),
      element("span", "probability", percent(probability)),
    );
    row.addEventListener("mousedown", (event) => {
      event.preventDefault();
      box.focus();
      accept((fresh) => fresh.find((each) => each.token === token));
    });
    return row;
  });
  $("suggestions").replaceChildren(...rows);
  box.setAttribute("aria-activedescendant", rows.find((row) => row.ariaSelected === "true")?.id ?? "");
}

/** Accepts the suggestion that `pick` takes from those for the caret's present place. */
function accept(pick) {
  report("accept");
  chosen = 0;
  if (!waiting.length && isFresh()) {
    const suggestion = pick(offer.answer.suggestions);
    if (suggestion) insert(offer.at, offer.answer, suggestion);
  } else if (waiting.push({ at: place(), pick, erased: 0 }) === 1) {
    acceptWaiting().catch((error) => {
      waiting.length = 0;
      report("accept", error);
    });
  }
}

/** Keys reach the box at once meanwhile, and each word goes in where it was asked for. */
async function acceptWaiting() {
  for (; waiting.length; waiting.shift()) {
    const [{ at, pick }, request] = [waiting[0], new AbortController()];
    const tooSlow = new Error("The server was too slow, so no word was put in. Your typing is kept.");
    setTimeout(() => request.abort(tooSlow), ACCEPT_MS);
    keepSpace();
    const answer = await suggestionsAt(at, history(at), request);
    await whenComposed();
    const suggestion = pick(answer.suggestions);
    if (!suggestion) continue;
    const [{ erased }, ...later] = waiting;
    const places = later.map((each) => each.at);
    const moved = document.activeElement === box && insert(at, answer, suggestion, erased, places);
    if (!moved) throw new Error("The text changed before the server answered, so no word was put in.");
    later.forEach((each, index) => (each.at = moved[index]));
  }
}

// A Backspace straight after an acceptance is for that word, and not for the text before it.
box.addEventListener("beforeinput", (event) => {
  const last = waiting.at(-1);
  if (event.inputType !== "deleteContentBackward" || !last || !isSamePlace(last.at, place())) return;
  event.preventDefault();
  last.erased += 1;
});

box.addEventListener("input", () => {
  if (!waiting.length) chosen = 0;
  isHidden = false;
  suggest();
});

document.addEventListener("selectionchange", () => {
  if (asked && document.activeElement === box && !isSamePlace(asked, place())) suggest();
});

// Tab never leaves the box by chance, for the next keys would be lost. It does so after Escape.
box.addEventListener("keydown", (event) => {
  if (isHidden || event.isComposing || hasModifier(event)) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const choice = chosen;
  if (event.key === "Tab") accept((suggestions) => chosenOf(suggestions, choice));
  else if (event.key === "Escape") isHidden = true;
  else if (step && (!isFresh() || offer.answer.suggestions.length)) chosen += step;
  else return;
  event.preventDefault();
  show();
});
