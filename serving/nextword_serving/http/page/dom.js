// Text from the user or the model only ever reaches the page through textContent and value.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, text = "", share = null) {
  const node = Object.assign(document.createElement(tag), { className, textContent: text });
  if (share !== null) node.style.setProperty("--share", share);
  return node;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const hasModifier = (event) => event.shiftKey || event.altKey || event.ctrlKey || event.metaKey;
