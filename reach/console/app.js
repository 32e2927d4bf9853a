// The frame around every page: signing in, the bar at the top, and which page the address names.

import { get } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { number, setClock } from "./lib/format.js";
import { live, outageBanner } from "./lib/live.js";
import { token } from "./lib/token.js";
import { empty, heading } from "./parts/widgets.js";
import { changes } from "./views/changes.js";
import { fleet } from "./views/fleet.js";
import { inbox } from "./views/inbox.js";
import { signIn } from "./views/sign-in.js";
import { task } from "./views/task.js";
import { tasks } from "./views/tasks.js";
import { tenants } from "./views/tenants.js";

const PAGES = {
  fleet: { title: "Fleet", view: fleet, forOperators: true },
  tasks: { title: "Tasks", view: (place) => (place.id ? task(place) : tasks(place)) },
  inbox: { title: "Inbox", view: inbox, forOperators: true },
  changes: { title: "Changes", view: changes, forOperators: true },
  tenants: { title: "Tenants", view: tenants, forOperators: true },
};
const app = document.getElementById("app");
const WHY_SIGNED_OUT = "reach-why-signed-out";
let session, visit;

async function start() {
  const caller = await get("v1/whoami");
  caller.seesAll = ["operator", "admin"].includes(caller.role);
  session = new AbortController();
  const { signal } = session;
  token.share(signal);
  delete sessionStorage[WHY_SIGNED_OUT];
  const [main, links] = [h("main", { tabindex: -1 }), h("nav", { "aria-label": "Pages" })];
  const bar = live(links, signal, {
    load: () => get("v1/console").then((header) => (setClock(header.now), header)),
    render: (header) => navigation(caller, header),
    refused: () => navigation(caller, {}),
    everyMs: 3000,
  });
  links.append(...navigation(caller, {}).filter(Boolean));
  app.replaceChildren(
    h("button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    h(
      "header.bar",
      h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Agent-Reach"),
      links,
      h("span.caller", h("span.name", caller.name), caller.name !== caller.role && h("span.muted", caller.role)),
      h("button.quiet", { onclick: () => signOut() }, "Sign out"),
    ),
    outageBanner,
    main,
  );
  addEventListener("hashchange", () => (show(main, caller), bar.redraw()), { signal });
  addEventListener("keydown", shortcut, { signal });
  addEventListener("unauthenticated", (event) => signOut(event.detail), { signal });
  for (const name of ["storage", "pageshow"]) addEventListener(name, followOtherTabs, { signal });
  show(main, caller);
}

function whereAmI(caller) {
  const [, name, id = "", query] = location.hash.match(/^#\/([^/?]+)(?:\/([^?]*))?\??(.*)/) ?? [];
  return {
    name: name ?? (caller.seesAll ? "fleet" : "tasks"),
    id: new URLSearchParams(`id=${id.replaceAll("+", "%2B")}`).get("id"), // decodes a mangled address too
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function navigation(caller, { handovers, flower_url }) {
  const link = ([name, { title, forOperators }], index) =>
    (caller.seesAll || !forOperators) &&
    h(
      "a",
      { href: `#/${name}`, "aria-keyshortcuts": index + 1, "aria-current": name === whereAmI(caller).name && "page" },
      title,
      name === "inbox" && handovers > 0 && h("span.count", number(handovers)),
    );
  const flower = { href: flower_url, target: "_blank", rel: "noreferrer", title: "Workers and queues" };
  return [...Object.entries(PAGES).map(link), flower_url && h("a", flower, "Flower ↗")];
}

function show(main, caller) {
  visit?.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const place = { ...whereAmI(caller), caller, signal: AbortSignal.any([visit.signal, session.signal]) };
  const page = Object.hasOwn(PAGES, place.name) && PAGES[place.name];
  const way = h("a", { href: "#/tasks" }, "Go to your tasks.");
  let content;
  if (!page) {
    content = [heading("Not found"), empty("The console has no such page", way)];
  } else if (page.forOperators && !caller.seesAll) {
    content = [heading(page.title), empty("This page is for operators", `Your token's role is ${caller.role}. `, way)];
  } else {
    content = page.view(place);
  }
  document.title = `${page.title ?? "Not found"} · Agent-Reach`;
  main.replaceChildren(...content);
  scrollTo(0, 0);
  (main.querySelector("[data-start]") ?? main.querySelector("h1") ?? main).focus({ preventScroll: true });
}

function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "/") {
    event.preventDefault();
    if (search) search.focus();
    else location.hash = "#/tasks?find";
  } else if (/^\d$/.test(event.key)) {
    document.querySelector(`nav [aria-keyshortcuts="${event.key}"]`)?.click();
  }
}

/** The reload leaves nothing of this person's in memory: no data, and no unsent edit. */
function signOut(why) {
  token.forgetInEveryTab();
  session?.abort();
  for (const each of document.querySelectorAll("#app > *, dialog")) each.remove();
  if (why) sessionStorage[WHY_SIGNED_OUT] = why;
  location.reload();
}

function followOtherTabs() {
  if (!token.get()) signOut("another tab signed out, or its token was revoked");
}

function askForToken() {
  token.forget();
  app.replaceChildren(signIn(start, sessionStorage[WHY_SIGNED_OUT]));
  delete sessionStorage[WHY_SIGNED_OUT];
  app.querySelector("input").focus();
}

/** A gateway that is away does not cost a person their sign-in. */
function resume() {
  start().catch((error) => {
    if (!error.isPassing) return signOut(error.message);
    app.replaceChildren(h("main", empty("The console is waiting", `${error.message}; still trying.`)));
    setTimeout(resume, 2000);
  });
}

if (!JSON.rawJSON) {
  const advice = "It would round large numbers in params. Use Chrome 123, Firefox 135, Safari 18.4, or later.";
  app.replaceChildren(h("main", empty("This browser is too old for the console", advice)));
} else {
  if (!token.get()) await token.borrow();
  if (token.get()) resume();
  else askForToken();
}
