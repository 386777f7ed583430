// Keeps a page's countdowns running, and its `data-live` parts as the server would now draw them.

const REFRESH = 2000;
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const FOCUSABLE = "a, button, input, summary, [tabindex]";

const toggle = document.getElementById("is-live");
const stale = document.getElementById("stale");
const parts = [...document.querySelectorAll("[data-live]")];
const drawn = new Map(parts.map((part) => [part.id, part.innerHTML]));

// The store's clock decides, and this machine's may be wrong.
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

function redraw(part, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  if (fresh.innerHTML === drawn.get(part.id) || isSelected) return;
  const focused = document.activeElement;
  const twins = () =>
    [...part.querySelectorAll(FOCUSABLE)].filter(
      (each) =>
        each.tagName === focused.tagName &&
        ["href", "name", "value"].every((n) => each.getAttribute(n) === focused.getAttribute(n)),
    );
  const place = twins().indexOf(focused);
  drawn.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  twins()[place]?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (answer.status === 401) return location.assign(location.href);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!answer.ok) throw new Error(page.querySelector("p.narrow")?.textContent ?? answer.status);
    skew = skewOf(page);
    for (const part of parts) redraw(part, page.getElementById(part.id));
    stale.hidden = true;
  } catch (error) {
    const reason = error.name === "Error" ? error.message : "the server does not answer";
    stale.textContent = `This page is out of date: ${reason}`;
    stale.hidden = false;
  }
  tick();
}

if (parts.length) {
  toggle.parentElement.hidden = false;
  setInterval(() => toggle.checked && tick(), 250);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH));
    if (toggle.checked && !document.hidden) await refresh();
  }
}
