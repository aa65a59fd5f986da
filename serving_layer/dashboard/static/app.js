import { h } from "./dom.js";
import { healthPage } from "./health.js";
import { livePage } from "./live.js";
import { moderationPage } from "./moderation/page.js";
import { emptyState } from "./parts.js";
import { reportsPage } from "./reports.js";
import { current, go, link } from "./route.js";
import { connectSearch } from "./search.js";
import { tagPage } from "./tag.js";

// A page takes the URL's choices and a signal that ends it, and returns its title and content.
const PAGES = new Map(Object.entries({ live: livePage, tag: tagPage, reports: reportsPage, health: healthPage, moderation: moderationPage }));
const unknownPage = () => ({
  title: "No such page",
  content: [emptyState("No such page", "The address names a page that isn’t here.", h("a.button", { href: "?" }, "Go to the live list"))],
});

const main = document.querySelector("main");
let shown;

function show() {
  if (shown?.search === location.search) return; // only the fragment has changed
  const choices = current();
  const place = `${choices.view} ${choices.tag}`;
  const moved = shown && shown.place !== place;
  const focused = document.activeElement.id;
  shown?.ending.abort();
  shown = { place, search: location.search, ending: new AbortController() };

  const { title, content } = (PAGES.get(choices.view) ?? unknownPage)(choices, shown.ending.signal);
  main.replaceChildren(...content);
  document.title = `${title} · Upswell`;
  for (const tab of document.querySelectorAll("nav [data-view]")) {
    tab.href = link(tab.dataset.view);
    tab.ariaCurrent = tab.dataset.view === (choices.view === "tag" ? "live" : choices.view) ? "page" : null;
  }
  if (moved) scrollTo(0, 0);
  (moved ? main : document.getElementById(focused))?.focus({ preventScroll: true });
}

function followLink(event) {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(href);
}

function connectTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem("upswell-theme") ?? systemTheme();
    dispatchEvent(new Event("theme"));
  };
  button.onclick = () => {
    const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    if (other === systemTheme()) localStorage.removeItem("upswell-theme");
    else localStorage.setItem("upswell-theme", other);
    apply();
  };
  system.onchange = apply;
  apply();
}

addEventListener("popstate", show);
addEventListener("click", followLink);
connectTheme(document.getElementById("theme"));
connectSearch(document.getElementById("search"));
show();
