// Keeps a page's countdowns running, and its `data-live` parts as the server would now draw them.

const REFRESH_MS = 2000;
// The pause after a slow refresh is this many times as long as that refresh took.
const PAUSE_FACTOR = 5;
const TIMEOUT_MS = 15000;
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

const toggle = document.getElementById("is-live");
const stale = document.getElementById("stale");
const parts = [...document.querySelectorAll("[data-live]")];
let submittedAt = -Infinity;

// Countdowns follow the store's clock, since the browser's may be wrong.
const skewOf = (page) => page.querySelector("meta[name=now]").content - Date.now();
let skew = skewOf(document);

function span(seconds) {
  if (seconds < 60) return `${seconds} s`;
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const [[large, whole], [small, part]] = UNITS.slice(first);
  const rest = Math.floor((seconds % whole) / part);
  return `${Math.floor(seconds / whole)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

function tick() {
  for (const time of document.querySelectorAll("time[data-at]")) {
    const left = Math.ceil((time.dataset.at - Date.now() - skew) / 1000);
    const text = left > 0 ? `in ${span(left)}` : `${span(Math.abs(left))} ago`;
    if (time.textContent !== text) time.textContent = text;
  }
}

// Changes `node` in place to look like `fresh`. Nodes that stay keep their focus, their scrolling
// and what was typed. One with `data-keep` is left alone for as long as that has the same value.
function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if ("keep" in node.dataset && node.dataset.keep === fresh.dataset.keep) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a <details> is open is the user's choice.
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

// An old node is reused for a fresh one with the same identity. Ties are paired in order.
function identity(node) {
  const names = ["id", "data-key", "name"].map((name) => node.getAttribute?.(name));
  return JSON.stringify([node.nodeName, ...names]);
}

function patchChildren(parent, fresh) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    spare.set(identity(child), [...(spare.get(identity(child)) ?? []), child]);
  }
  const children = [...fresh.childNodes].map((wanted) => {
    const child = spare.get(identity(wanted))?.shift();
    if (child) patch(child, wanted);
    return child ?? wanted;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // Moving an element costs it its focus, so the others are moved around the one that has it.
  children.forEach((child, place) => {
    if (child.contains(document.activeElement)) {
      while (parent.childNodes[place] !== child) parent.append(parent.childNodes[place]);
    } else if (parent.childNodes[place] !== child) {
      parent.insertBefore(child, parent.childNodes[place]);
    }
  });
}

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

// While a form is on its way, a redraw could put another button under the pointer.
const isLive = () => toggle.checked && !document.hidden && performance.now() - submittedAt > TIMEOUT_MS;

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!isLive()) return;
    if (answer.status === 401) return location.assign(location.href);
    if (!answer.ok) throw new Error(page.querySelector("p.narrow")?.textContent ?? answer.status);
    skew = skewOf(page);
    for (const part of parts) if (!isSelected(part)) patch(part, page.getElementById(part.id));
    stale.hidden = true;
  } catch (error) {
    if (!isLive()) return;
    const reason = error.name === "Error" ? error.message : "the server does not answer";
    stale.textContent = `This page is out of date: ${reason}`;
    stale.hidden = false;
  }
  tick();
}

// The second half of a double click may land on the next page, where "Pause" has become "Resume".
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
addEventListener("submit", () => (submittedAt = performance.now()));
// A page that comes back from the browser's history holds forms that have been used already.
addEventListener("pageshow", (event) => event.persisted && location.reload());

if (parts.length) {
  toggle.parentElement.hidden = false;
  setInterval(() => toggle.checked && tick(), 250);
  for (let pause = REFRESH_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const began = performance.now();
    if (isLive()) await refresh();
    pause = Math.min(Math.max(REFRESH_MS, PAUSE_FACTOR * (performance.now() - began)), TIMEOUT_MS);
  }
}
