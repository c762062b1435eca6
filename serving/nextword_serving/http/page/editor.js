// Changes to the text box. The server says what a word replaces and which characters take no space.

import { $ } from "./dom.js";

export const box = $("text");

let provisional = null; // { head, rest, attaching }, while the page's own space stands between them
let composition = null; // a promise of the end of an input method's unfinished word

/** Returns the text before, within and after the selection, named as the API names them. */
export function place() {
  const { value, selectionStart: start, selectionEnd: end } = box;
  return { typed: value.slice(0, start), selected: value.slice(start, end), following: value.slice(end) };
}

export const isSamePlace = (a, b) =>
  a.typed === b.typed && a.selected === b.selected && a.following === b.following;

export const whenComposed = () => composition;

/** Replaces a range in a way that can be undone, which setRangeText cannot. */
export function replace(start, end, text) {
  box.focus();
  box.setSelectionRange(start, end);
  document.execCommand("insertText", false, text);
}

/** Returns `text` after a space, unless its first character attaches to the word before. */
export const spaced = (text, attaching) => (new RegExp(`^${attaching}`, "u").test(text) ? text : ` ${text}`);

/** Returns what now stands between `head` and `rest`, or null if either of them has changed. */
function between(head, rest) {
  const { value } = box;
  const isKept = value.length >= head.length + rest.length && value.startsWith(head) && value.endsWith(rest);
  return isKept ? value.slice(head.length, value.length - rest.length) : null;
}

/**
 * Puts in a suggestion that `answer` made for the place `at`, where the user may have typed on.
 * `erased` counts the Backspaces that were meant for it. `later` holds the places, within that
 * typing, of acceptances that still wait. Returns where those now are, or null if the text around
 * `at` has changed.
 */
export function insert(at, { prefix, suffix, attaching }, { insert: word, after }, erased = 0, later = []) {
  const middle = between(at.typed, at.following);
  if (middle === null) return null;
  const since = middle === at.selected ? "" : middle;
  let head = at.typed.slice(0, at.typed.length - prefix.length);
  const rest = at.following.slice(suffix.length);
  const isLineEnd = /^(\n|$)/.test(rest);
  if (erased) {
    const kept = [...(head + word + (isLineEnd ? after : ""))].slice(0, -erased).join("");
    [head, word] = [kept.slice(0, head.length), kept.slice(head.length)];
  }
  // Within a line the caret stays at the word's end. At the line's end it goes past the space.
  const gap = isLineEnd || /\s$/.test(since) ? "" : after;
  function followedBy(typed) {
    if (erased) return word + typed;
    if (!typed || later[0]?.typed === at.typed) return word + (isLineEnd ? after : "") + typed;
    return word + (after || /^ /.test(rest) ? spaced(typed, attaching) : typed);
  }
  const fromEnd = place().following === at.following ? (gap + rest).length : place().following.length;

  keepSpace();
  replace(head.length, box.value.length - rest.length, followedBy(since) + gap);
  box.setSelectionRange(box.value.length - fromEnd, box.value.length - fromEnd);
  if (!since && !erased && after && isLineEnd) provisional = { head: head + word, rest, attaching };
  return later.map((each) =>
    each.following === at.following && each.typed.startsWith(at.typed)
      ? { typed: head + followedBy(each.typed.slice(at.typed.length)), selected: "", following: gap + rest }
      : each,
  );
}

/** Makes the space after an accepted word final, since another word is to follow it. */
export function keepSpace() {
  provisional = null;
}

/** Takes back the space after an accepted word if what was typed next needs none, as a comma. */
function settleSpace() {
  if (!provisional) return;
  const { head, rest, attaching } = provisional;
  const typed = between(`${head} `, rest);
  if (typed === "") return;
  provisional = null;
  if (typed && spaced(typed, attaching) === typed) replace(head.length, box.value.length - rest.length, typed);
}

box.addEventListener("input", (event) => event.isComposing || settleSpace());

box.addEventListener("compositionstart", () => {
  composition = new Promise((resolve) => box.addEventListener("compositionend", resolve, { once: true }));
});

box.addEventListener("compositionend", () => {
  composition = null;
  settleSpace();
});
