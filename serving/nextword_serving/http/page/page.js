import { useKey } from "./api.js";
import { $ } from "./dom.js";
import { box } from "./editor.js";
import "./sampling.js";
import { shade } from "./shading.js";
import { suggest } from "./suggestions.js";

function refresh() {
  suggest();
  shade();
}

$("learning").addEventListener("historychange", suggest);

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
  box.focus();
  refresh();
});

refresh();
