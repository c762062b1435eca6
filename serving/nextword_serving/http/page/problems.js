// Each activity has its own message, which stays until that same activity succeeds.

import { $, element } from "./dom.js";

const messages = new Map();

/** Shows an activity's error, or with none takes its message away. */
export function report(activity, error = null) {
  if (error?.name === "AbortError" || messages.get(activity) === error?.message) return;
  if (error) messages.set(activity, error.message);
  else messages.delete(activity);
  $("problem").replaceChildren(...[...new Set(messages.values())].map((text) => element("p", "", text)));
  $("problem").hidden = !messages.size;
}

/** Returns a function that runs `task` at once, or once more after the run that is under way. */
export function coalesced(activity, task) {
  let isRunning = false;
  let isStale = false;
  return async () => {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    while (isStale) {
      isStale = false;
      await task().then(() => report(activity), (error) => report(activity, error));
    }
    isRunning = false;
  };
}
