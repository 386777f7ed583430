// Talking to the server: which village is played, its moves, and keeping it up to date.
import { byId, clock, say, show, warn } from "./view.js";

const POLL_MS = 500;
const TIMEOUT_MS = 15_000;
const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_PIXELS = 12;
const LATE_SECONDS = 3;
const NO_ANSWER = "The server is not answering.";

// Counts moves and changes of village. An answer that was asked for before one is out of date.
let changes = 0;
let lastMove = Promise.resolve();
const pendingMoves = new Set();
let lastClick = { at: -Infinity };

const chosenId = () => location.hash.slice(1);

async function ask(path, options) {
  try {
    const answer = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const body = await answer.json();
    return answer.ok ? { village: body } : { status: answer.status, error: body.detail };
  } catch {
    return { error: NO_ANSWER };
  }
}

function enter(village) {
  localStorage.setItem("village", village.id);
  history.replaceState(null, "", `#${village.id}`);
  show(village);
  const late = `The village is ${clock(village.behind)} behind, because no worker is keeping up with its timers. It will catch up.`;
  warn(village.behind > LATE_SECONDS ? late : "");
}

async function refresh() {
  if (pendingMoves.size) return;
  const id = chosenId() || localStorage.getItem("village");
  if (!id) return found();
  const before = changes;
  const { village, status } = /^\d+$/.test(id) ? await ask(`villages/${id}`) : { status: 404 };
  if (changes !== before) return;
  if (village) return enter(village);
  if (status !== 404 && status !== 422) return warn(NO_ANSWER);
  // The plain address leads to a new village only when the remembered one is gone.
  if (!chosenId()) return found();
  show(null);
  warn("There is no such village.");
}

// Moves are sent one at a time, so their answers come in order.
function move(path, body, onSuccess = enter) {
  if (pendingMoves.has(path) && !body) return;
  const id = chosenId();
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  changes++;
  pendingMoves.add(path);
  lastMove = lastMove.then(async () => {
    const { village, error } = await ask(path, options);
    changes++;
    pendingMoves.delete(path);
    if (!village) say(error);
    else if (id === chosenId()) onSuccess(village);
  });
  return lastMove;
}

function found() {
  return move("villages", undefined, (village) => {
    // A new entry in the history, so that Back returns to the village that was left.
    if (chosenId()) history.pushState(null, "");
    enter(village);
  });
}

// By the second click of two, another button may have moved under the pointer. Not every browser
// counts taps in `detail`, which is 0 for the keyboard.
function isSecondClick({ detail, x, y }) {
  if (detail === 0) return false;
  const last = lastClick;
  lastClick = { at: performance.now(), x, y };
  const isNear = Math.hypot(x - last.x, y - last.y) < DOUBLE_CLICK_PIXELS;
  return detail > 1 || (isNear && lastClick.at - last.at < DOUBLE_CLICK_MS);
}

document.onclick = (event) => {
  const button = event.target.closest("button");
  if (!button || isSecondClick(event)) return;
  if (button.id === "found") found();
  else move(button.value);
};
document.onkeydown = (event) => {
  // A held Enter would click again and again.
  if (event.repeat && event.key === "Enter") event.preventDefault();
};
byId("vacation").onchange = (event) => move(`villages/${chosenId()}/vacation`, { on: event.target.checked });
window.onhashchange = () => {
  changes++;
  show(null);
  refresh();
};

// The next request waits for this one's answer, however slow that is.
while (true) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
