// Requests to the server. Every failure leaves here as an Error whose message is a plain sentence.

import { $, counted } from "./dom.js";
import limits from "./limits.js";

const PATIENCE_MS = 10_000; // for an answer, or for the next part of a stream
const SILENT = "The server does not answer. Check that it is running.";
const CUT = "The connection broke before the answer was complete. Try again.";

let apiKey = "";

export function useKey(key) {
  // A header holds bytes, and the server compares those of UTF-8.
  apiKey = String.fromCharCode(...new TextEncoder().encode(key));
}

export function checkLength(text) {
  const length = [...text].length;
  if (length <= limits.characters) return;
  throw new Error(
    `The text is too long: the server's limit is ${counted(limits.characters, "character")}. Shorten it.`,
  );
}

/** Waits for one step of a request, and ends the request if that step fails or takes too long. */
async function patiently(step, request, message) {
  const timer = setTimeout(() => request.abort(new Error(message)), PATIENCE_MS);
  try {
    return await step;
  } catch {
    throw request.signal.aborted ? request.signal.reason : new Error(message);
  } finally {
    clearTimeout(timer);
  }
}

async function refusal(response) {
  if (response.status === 401 && !apiKey) return new DOMException("", "AbortError"); // the form asks
  if (response.status === 401) return new Error("That is not this server's key.");
  const { detail } = (await response.json().catch(() => null)) ?? {};
  if (typeof detail === "string") return new Error(detail);
  return new Error(`The server, or a proxy in front of it, failed with status ${response.status}. Try again.`);
}

async function send(path, body, request) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await patiently(fetch(path, { ...options, signal: request.signal }), request, SILENT);
  if (body && (response.ok || response.status === 401)) $("unlock").hidden = response.ok;
  if (!response.ok) throw await patiently(refusal(response), request, CUT);
  return response;
}

/** Returns the JSON answer to a POST of `body`, or to a GET if there is none. */
export async function ask(path, body, request = new AbortController()) {
  return patiently((await send(path, body, request)).json(), request, CUT);
}

/** Yields the data of server-sent events. A stream that ends before the event `done` was cut. */
export async function* stream(path, body, request) {
  const reader = (await send(path, body, request)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await patiently(reader.read(), request, CUT);
    if (done) throw new Error(CUT);
    const blocks = (unread + value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      if (block.startsWith("event: done")) return;
      if (block.startsWith("data: ")) yield JSON.parse(block.slice(6));
    }
  }
}
