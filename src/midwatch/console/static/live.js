// Keeps a page current by fetching it again, and says so when it cannot.
// Only a fresh answer proves that the server works: an open connection to a frozen one would not.

const EVERY_MS = 1000;
const WITHIN_MS = 7000;
const REST = 10; // times as long as a fetch took, so that a costly page is fetched seldom
const ASLEEP_MS = 20000;
const REACTION_MS = 700; // a press sooner than this after a move was aimed at what stood there before
const STILL_MS = 5000;
const NUDGE_PX = 8;

const source = document.querySelector("meta[name=refresh-from]")?.content;
const title = document.title.replace(/^\S+/, "");
const beganAsError = !source && document.getElementById("error");
const movedAt = new WeakMap();
let sentAt = new WeakMap();
let heardAt = new Date();
let stillUntil = 0;
let timer, latest;

function localise(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    const exact = time.dataset.local ? { second: "2-digit", fractionalSecondDigits: 3 } : {};
    const parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString([], { ...parts, ...exact });
  }
}

// Changes only what differs, so focus, selections and what has been typed all stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.tagName === "NOSCRIPT" || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const kind = (node) => `${node.nodeName} ${node.id ?? ""} ${node.getAttribute?.("action") ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.set(kind(node), [...(spare.get(kind(node)) ?? []), node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    // Moving an element takes the focus and the selection from it, so the others give way.
    const place = kept ?? node;
    const inUse = [document.activeElement, getSelection().anchorNode].some((part) => kept?.contains(part));
    while (next && next !== kept && (inUse || (kept?.tagName && !next.tagName))) {
      const other = next;
      next = next.nextSibling;
      other.remove();
    }
    if (place === next) next = next.nextSibling;
    else old.insertBefore(place, next);
    if (kept) morph(kept, node);
  }
}

function setLost(why) {
  document.body.classList.toggle("stale", Boolean(why));
  document.getElementById("lost").hidden = !why;
  if (!why) return;
  document.title = `Unknown${title}`;
  for (const [id, words] of [["lost-why", why], ["lost-at", heardAt.toLocaleString()]]) {
    const part = document.getElementById(id);
    if (part.textContent !== words) part.textContent = words;
  }
}

function places() {
  return new Map([...document.querySelectorAll("#page button")].map((each) => [each, each.getBoundingClientRect()]));
}

function noteMoves(before) {
  for (const [button, now] of places()) {
    const was = before.get(button);
    if (!was || Math.hypot(now.x - was.x, now.y - was.y) > NUDGE_PX) movedAt.set(button, performance.now());
  }
}

function show(fresh) {
  const before = places();
  const isStill = performance.now() < stillUntil;
  document.dispatchEvent(new Event("refreshing"));
  localise(fresh);
  for (const part of document.querySelectorAll("[data-live]")) {
    if (!(isStill && part.id === "page")) morph(part, fresh.getElementById(part.id));
  }
  document.getElementById("moved").hidden = !isStill;
  document.title = fresh.title.split(" ")[0] + title;
  heardAt = new Date();
  setLost("");
  document.dispatchEvent(new Event("refreshed"));
  noteMoves(before);
}

async function refresh() {
  clearTimeout(timer);
  // A device that wakes shows the page as it was, before any fetch can have failed.
  const looksLive = !document.hidden && document.getElementById("lost").hidden;
  if (looksLive && new Date() - heardAt > ASLEEP_MS) setLost("This page has been asleep.");
  // A search that has found nothing yet goes on by itself.
  const url = source ?? document.querySelector("a[data-onward]")?.href ?? location.href;
  const began = performance.now();
  const mine = (latest = {});
  let why = "";
  try {
    const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(WITHIN_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (mine !== latest) return;
    if (fresh.getElementById("verdict")) {
      if (beganAsError && response.ok) return location.reload(); // for the parts that are not live
      if (!source && url !== location.href) history.replaceState(null, "", url);
      show(fresh);
    } else if (response.status === 401) why = "You are logged out. Load the page again to log in.";
    else why = `The server answers with error ${response.status}.`;
  } catch (error) {
    if (mine !== latest) return;
    console.warn(error);
    why = "This page has lost its connection.";
  }
  if (why) setLost(why);
  const rest = Math.min(REST * (performance.now() - began), 5000);
  const onward = !why && document.querySelector("a[data-onward]");
  timer = setTimeout(refresh, onward ? 0 : why ? EVERY_MS : Math.max(EVERY_MS, rest));
}

const wake = () => document.hidden || refresh();

document.addEventListener("click", (event) => {
  const isAimed = event.detail > 0; // a key presses the button that has the focus, wherever it is
  if (isAimed && performance.now() - movedAt.get(event.target.closest("button")) < REACTION_MS) {
    event.preventDefault();
    stillUntil = performance.now() + STILL_MS;
    document.getElementById("moved").hidden = false;
  }
});
document.addEventListener("submit", (event) => {
  const form = event.target.closest("#page form");
  if (!form) return;
  const question = event.submitter?.dataset.confirm;
  const isStale = document.body.classList.contains("stale");
  // A second press would act twice, or show its refusal in place of the first one's success.
  const isOnItsWay = performance.now() - sentAt.get(form) < WITHIN_MS;
  if (isStale || isOnItsWay || (question && !confirm(question))) event.preventDefault();
  else sentAt.set(form, performance.now());
});
document.addEventListener("visibilitychange", wake);
document.addEventListener("refresh-wanted", refresh);
addEventListener("pagehide", () => (sentAt = new WeakMap())); // Back may bring this very page again
addEventListener("online", wake);
addEventListener("offline", refresh);
localise(document);
timer = setTimeout(refresh, document.querySelector("a[data-onward]") ? 0 : EVERY_MS);
