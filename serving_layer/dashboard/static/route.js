// All that a page shows is named in its URL, so any view can be shared, reloaded or gone back to.

const DEFAULTS = { view: "live", region: "global", window: "1h", sort: "trending", kind: "post", k: "10" };
const CARRIED = ["region", "lang", "window", "sort", "kind", "k"];

export const current = () => ({ ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.search)) });

export function query(values) {
  const set = Object.entries(values).filter(([name, value]) => value && String(value) !== DEFAULTS[name]);
  return `?${new URLSearchParams(set)}`;
}

/** This page, with some choices changed. */
export const changed = (changes) => query({ ...current(), ...changes });

/** Another page, with the pickers' choices carried along. */
export function link(view, changes) {
  const now = current();
  return query({ view, ...Object.fromEntries(CARRIED.map((name) => [name, now[name]])), ...changes });
}

export function go(url) {
  history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** The API takes a region or a language, never both. */
export const scopeOf = ({ region, lang }) => (lang ? { lang } : { region });
