// The frame around the pages: signing in, navigation, and refreshing the page that is open.
//
// A page is a function of { id, parameters, summary, refresh } that returns its `element` and, if it has data to keep
// up to date, `load`.

import { get, hasPass, signIn, signOut } from "./api.js";
import { fill, h, region } from "./dom.js";
import { lettersPage } from "./page-letters.js";
import { questionsPage } from "./page-questions.js";
import { revisionsPage } from "./page-revisions.js";
import { rolloutsPage } from "./page-rollouts.js";
import { runPage } from "./page-run.js";
import { runsPage } from "./page-runs.js";
import { startPage } from "./page-start.js";
import { topologyPage } from "./page-topology.js";
import { empty, form, notice } from "./parts.js";

const REFRESH_MS = 1500;
const SLOWEST_REFRESH_MS = 15000;
const THEME = "rigray-theme";
const SECTIONS = new Map([
  ["topology", ["Topology", topologyPage]],
  ["runs", ["Runs", (context) => (context.id ? runPage : runsPage)(context)]],
  ["questions", ["Questions", questionsPage]],
  ["rollouts", ["Rollouts", rolloutsPage]],
  ["letters", ["Dead letters", lettersPage]],
  ["revisions", ["Revisions", revisionsPage]],
  ["start", ["Start a run", startPage]],
]);
let visit = 0;

const brand = () => h(".brand", h("img", { src: "logo.svg", alt: "", width: 26, height: 26 }), "rigray");

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = isDark ? "light" : "dark"));
}

const sidebar = region("aside.sidebar", (summary, section) => [
  brand(),
  h(".deployment", h("b", summary.name), h("small", `revision ${summary.revision}`)),
  h("nav", [...SECTIONS].map(([name, [title]]) => h(
    name === "start" ? "a.button.primary" : "a",
    { href: `#/${name}`, "aria-current": name === section && "page" },
    title,
    summary[name] > 0 && h("span.count", summary[name] > 99 ? "99+" : summary[name]),
  ))),
  h(".row.foot", h("button", { onclick: switchTheme }, "Theme"), h("button", { onclick: () => (signOut(), open()) }, "Sign out")),
]);
const main = h("main");

function showSignIn(reason) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  fill(document.body, h(".card.sign-in", form(
    async () => (await signIn(token.value.trim()), open()),
    brand(),
    reason && notice("warning", reason),
    h("p", "Sign in with the server's token. It is RIGRAY_TOKEN, or else in .rigray/NAME.token where the server was started."),
    h("label", "Token", token),
    h("button.primary", "Sign in"),
  )));
  token.focus();
}

/** Exchange the pass in a printed link, having taken it out of the address bar. Return why that failed, if it did. */
async function followLink() {
  const pass = location.hash.match(/^#pass=(.*)/)?.[1];
  if (pass === undefined) return null;
  history.replaceState(null, "", location.pathname);
  return signIn(pass).catch((error) => (error.status === 401 ? "That link has been used, or has expired." : error.message));
}

async function open() {
  const mine = ++visit;
  document.querySelector("dialog")?.close();
  const linkProblem = await followLink();
  if (!hasPass()) return showSignIn(linkProblem);
  const [where, search] = location.hash.slice(2).split("?");
  const [section, id = ""] = (where || "topology").split("/");
  const [title, build] = SECTIONS.get(section) ?? ["Not found", () => ({ element: empty("There is no such page", "Choose one from the menu.") })];
  const trouble = h("div");
  let page;
  if (!main.isConnected) fill(document.body, sidebar, main);
  fill(main, trouble);

  async function refresh() {
    try {
      const summary = await get("/v1/workbench/summary");
      if (mine !== visit) return;
      document.title = `${title} · ${summary.name} · rigray`;
      sidebar.show(summary, section);
      page ??= build({ id: decodeURIComponent(id), parameters: new URLSearchParams(search), summary, refresh });
      if (!page.element.isConnected) main.append(page.element);
      await page.load?.(summary);
      fill(trouble);
      main.classList.remove("stale");
    } catch (error) {
      if (mine !== visit) return;
      if (error.status === 401) return signOut(), ++visit, showSignIn(linkProblem ?? "You have been signed out.");
      if (error.status === 404) page?.element.remove();
      const mayPass = error.status === 0 || error.status >= 500;
      fill(trouble, notice("bad", error.message, mayPass && " What is shown may be out of date. Trying again…"));
      main.classList.toggle("stale", mayPass);
    }
  }

  for (let isFirst = true; mine === visit; isFirst = false) {
    const began = performance.now();
    if (isFirst || !document.hidden) await refresh();
    const rest = 10 * (performance.now() - began); // what is costly to read, such as a huge run, is read less often
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(rest, REFRESH_MS), SLOWEST_REFRESH_MS)));
  }
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
addEventListener("hashchange", open);
open();
