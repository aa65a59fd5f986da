// The header's search box: a combobox over /api/v1/suggest.

import { get } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { tagName } from "./parts.js";
import { current, go, link, scopeOf } from "./route.js";

export function connectSearch(form) {
  const [input, list] = [form.elements.q, form.querySelector("ul")];
  let [found, active, timer] = [[], -1];

  function show(suggestions, place = -1) {
    [found, active] = [suggestions, place];
    list.replaceChildren(...found.map(option));
    list.hidden = !found.length;
    input.ariaExpanded = String(!list.hidden);
    input.setAttribute("aria-activedescendant", active < 0 ? "" : `suggestion-${active}`);
  }

  const option = (suggestion, place) =>
    h("li", {
      id: `suggestion-${place}`,
      role: "option",
      "aria-selected": String(place === active),
      onmousedown: (event) => event.preventDefault(), // the box keeps its focus, and so the list stays
      onclick: () => open(suggestion),
    }, tagName(suggestion.text, kindOf(suggestion)), h("small", null, counted(suggestion.authors, "author")));

  const kindOf = ({ kind }) => (kind === "search" ? "search" : "post");

  function open(suggestion) {
    input.value = "";
    input.blur();
    go(link("tag", { tag: suggestion.text, kind: kindOf(suggestion) }));
  }

  async function suggest() {
    const q = input.value;
    const answer = q.trim() && (await get("suggest", { q, ...scopeOf(current()) }).catch(() => null));
    if (q === input.value && document.activeElement === input) show(answer?.suggestions ?? []);
  }

  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(suggest, 120);
  };
  input.onblur = () => show([]);
  input.onkeydown = (event) => {
    if (event.key === "Escape") show([]);
    if (!found.length || !["ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    show(found, event.key === "ArrowDown" ? (active + 1) % found.length : (active > 0 ? active : found.length) - 1);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) open(found[active] ?? { text: input.value.trim() });
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select")) return;
    event.preventDefault();
    input.focus();
  });
}
