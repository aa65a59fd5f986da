// Controls that write their choice to the URL. Each has an id, by which it gets its focus back.

import { get } from "./api.js";
import { h } from "./dom.js";
import { languageName, regionName } from "./format.js";
import { changed, current, go } from "./route.js";

export const field = (label, control) => h("label.field", null, h("span", null, label), control);

export function segments(label, name, options, chosen = current()[name]) {
  const segment = ([value, text]) =>
    h("a", { id: `${name}-${value}`, href: changed({ [name]: value }), "aria-current": value === chosen && "true" }, text);
  return h("div.field", { role: "group", "aria-label": label },
    h("span", { "aria-hidden": "true" }, label), h("div.segments", null, Object.entries(options).map(segment)));
}

export function menu(label, name, options) {
  const chosen = current()[name];
  const onchange = (event) => go(changed({ [name]: event.target.value }));
  const all = Object.entries({ ...options, [chosen]: options[chosen] ?? chosen });
  return field(label, h("select", { id: name, onchange },
    all.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

export const windowPicker = () => segments("Window", "window", { "5m": "5 min", "1h": "1 hour", "24h": "24 hours" });

export const rowsPicker = () => menu("Rows", "k", { 10: "10", 25: "25", 50: "50", 100: "100" });

const knownScopes = { post: { regions: [], languages: [] }, search: { regions: [], languages: [] } };

export function scopePicker({ withLanguages = true } = {}) {
  const { region, lang, kind } = current();
  const listed = withLanguages && kind === "search" ? "search" : "post";
  const chosen = withLanguages && lang ? `lang=${lang}` : `region=${region.toLowerCase()}`;
  const onchange = ({ target }) => {
    const [, name, value] = target.value.match(/^(\w+)=(.*)$/s);
    go(changed({ region: null, lang: null, [name]: value }));
  };
  const select = h("select", { id: "scope", onchange });

  function list() {
    const group = (label, name, values, nameOf) => {
      const own = chosen.startsWith(name) ? [chosen.slice(name.length + 1)] : [];
      const options = [...new Set([...values, ...own])].filter((value) => value !== "global");
      return options.length > 0 && h("optgroup", { label }, options.map((value) => h("option", { value: `${name}=${value}` }, nameOf(value))));
    };
    const { regions, languages } = knownScopes[listed];
    select.replaceChildren(...[
      h("option", { value: "region=global" }, regionName("global")),
      group("Regions", "region", regions, regionName),
      withLanguages && group("Languages", "lang", languages, languageName),
    ].filter(Boolean));
    select.value = chosen;
  }

  list();
  get("scopes", { kind: listed }).then((scopes) => {
    if (JSON.stringify(scopes) === JSON.stringify(knownScopes[listed])) return;
    knownScopes[listed] = scopes;
    list();
  }, () => {}); // the page's own feed reports a server that is away
  return field(withLanguages ? "Region or language" : "Region", select);
}
