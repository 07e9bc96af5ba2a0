// Keeps the page current: it is fetched again when a stream says so, or on a timer.
import { element } from "./dom.js";
import { morph } from "./morph.js";

const RETRY_MS = 2000;
const BURST_MS = 400;
const main = document.getElementById("main");
const listeners = [];
let etag, stream, timer, running, wanted;
let streak = 0; // of changes that came close on each other

/** Calls `listener` now, and after each change to the page. */
export function onRefresh(listener) {
  listeners.push(listener);
  listener();
}

/** Requests that arrive during a refresh share the next one. */
export function refresh() {
  wanted = true;
  running ??= (async () => {
    for (let round = 0; wanted; round++) {
      wanted = false;
      if (main.dataset.watch) unfollow(); // its stream is about the version that is shown
      clearTimeout(timer);
      const began = performance.now();
      const reached = await load().catch(() => report("Connection lost. Trying again…"));
      const wait = reached ? main.dataset.poll * 1000 : RETRY_MS;
      if (wait && !document.hidden) timer = setTimeout(refresh, wait);
      if (reached) follow();
      // A short burst shows at once. A long one leaves the browser and the server half their time.
      const rest = Math.min(round / 8, 1) * Math.max(performance.now() - began, 80);
      if (wanted) await new Promise((wake) => setTimeout(wake, rest));
    }
    running = null;
  })();
  return running;
}

async function load() {
  const response = await fetch(main.dataset.pinned ?? location.href, {
    headers: etag ? { "If-None-Match": etag } : {},
    redirect: "manual",
    signal: AbortSignal.timeout(30_000),
  });
  if (response.type === "opaqueredirect") {
    const link = element("a", { href: location.href }, "Sign in again");
    return report("You are signed out. ", link);
  }
  if (response.status === 429 || response.status >= 500) {
    return report(`The server answers ${response.status}, so this may be out of date. Trying again…`);
  }
  if (response.status !== 304) {
    show(new DOMParser().parseFromString(await response.text(), "text/html"));
    etag = response.headers.get("ETag");
  }
  report();
  return true;
}

/** Whatever is scrolled to its end stays there through `change`. */
export function keepingTails(change) {
  const tails = [...main.querySelectorAll("[data-tail]")].filter(
    (it) => it.scrollHeight - it.scrollTop - it.clientHeight < 8,
  );
  change();
  for (const tail of tails) tail.scrollTop = tail.scrollHeight;
}

function show(fresh) {
  const focused = document.activeElement;
  document.title = fresh.title;
  keepingTails(() => morph(main, fresh.getElementById("main")));
  if (document.activeElement !== focused) {
    (focused.isConnected ? focused : main).focus({ preventScroll: true });
  }
  for (const listener of listeners) listener();
}

function report(...words) {
  const line = document.getElementById("connection");
  if (line.hidden === !words.length && line.firstChild?.data === words[0]) return;
  line.replaceChildren(...words);
  line.hidden = !words.length;
}

/** A hidden tab holds no stream, since a browser has only six connections to a server. */
function follow() {
  if (stream || document.hidden || !(main.dataset.follow || main.dataset.watch)) return;
  stream = main.dataset.watch ? pageStream() : journalStream();
  stream.onerror = () => {
    unfollow();
    clearTimeout(timer);
    timer = setTimeout(refresh, RETRY_MS / 4);
  };
}

function journalStream() {
  const source = new EventSource(main.dataset.follow);
  source.onopen = refresh; // for what came before it
  source.onmessage = ({ data }) => {
    const only = main.dataset.followOnly?.split(" ");
    if (!only || only.includes(JSON.parse(data).type.split(".")[0])) refresh();
  };
  return source;
}

function pageStream() {
  const [url, began] = [new URL(location.href), performance.now()];
  url.searchParams.set("unlike", etag?.replace("W/", "") ?? ""); // a proxy may weaken it
  const source = new EventSource(url);
  source.addEventListener("changed", () => {
    unfollow();
    // A short burst shows at once, and a long one about twice a second.
    streak = performance.now() - began < BURST_MS ? streak + 1 : 0;
    timer = setTimeout(refresh, streak > 5 ? BURST_MS : 0);
  });
  return source;
}

function unfollow() {
  stream?.close();
  stream = null;
}

document.addEventListener("visibilitychange", () => (document.hidden ? unfollow() : refresh()));
for (const tail of main.querySelectorAll("[data-tail]")) {
  if (!new URLSearchParams(location.search).has("from")) tail.scrollTop = tail.scrollHeight;
}
if (main.dataset.poll) timer = setTimeout(refresh, main.dataset.poll * 1000);
follow();
