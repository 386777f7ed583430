// Drawing a village. The server says how many seconds are left, and the page counts them down by
// its own steady clock, so a wrong clock on the player's machine changes nothing.
export const byId = (id) => document.getElementById(id);
let village, receivedAt, messageTimer;
const drawnFrom = new WeakMap();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function picture(name) {
  const holder = element("div");
  holder.innerHTML = '<svg aria-hidden="true"><use/></svg>';
  holder.querySelector("use").setAttribute("href", `pictures.svg#${name}`);
  return holder;
}

function button(label, path, isAffordable = true) {
  const disabled = village.on_vacation || !isAffordable;
  return element("button", { value: `villages/${village.id}/${path}`, disabled }, label);
}

function countdown(label, seconds, remaining) {
  return element("div", { className: "countdown", remaining },
    element("div", { className: "note" }),
    element("progress", { max: seconds, ariaLabel: label }));
}

function plotCard(plot, number) {
  const isQueued = village.queue.some((order) => order.plot === number);
  const isSown = plot.kind === "farm" && plot.work;
  const offers = Object.entries(isQueued ? {} : plot.offers).map(([kind, wood]) =>
    button(`${plot.kind ? "upgrade" : kind}: ${wood} wood`, `plots/${number}/build/${kind}`, village.goods.wood >= wood));
  if (plot.kind === "farm" && !isSown) {
    offers.unshift(button(`plant: ${village.seed} wheat`, `plots/${number}/plant`));
  }
  return element("article", {},
    picture(isSown ? "sown" : plot.kind ?? (isQueued ? "site" : "empty")),
    element("h3", {}, plot.kind ? `${plot.kind}, level ${plot.level}` : isQueued ? "building site" : "meadow"),
    plot.work && countdown(`+${plot.work.amount} ${plot.work.goods} in`, plot.work.seconds, () => village.plots[number].work.remaining),
    element("div", { className: "buttons" }, ...offers));
}

function queueItem(order, position) {
  const { gold, seconds } = village.hurry;
  return element("li", {},
    element("h3", {}, `${order.kind}, level ${order.level}`),
    position === 0
      ? countdown("Ready in", order.seconds, () => village.remaining)
      : element("div", { className: "note" }, `Waiting; takes ${clock(order.seconds)}`),
    element("div", { className: "buttons" },
      position === 0 && button(`hurry ${seconds} s: ${gold} gold`, `orders/${order.id}/hurry`, village.goods.gold >= gold),
      button("cancel", `orders/${order.id}/cancel`)));
}

export function clock(seconds) {
  const whole = Math.ceil(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

// Only the children that have changed are replaced, so that a button keeps its focus and its click.
function fill(id, children) {
  const parent = byId(id);
  children.forEach((child, position) => {
    const old = parent.children[position];
    drawnFrom.set(child, child.outerHTML);
    if (!old) parent.append(child);
    else if (drawnFrom.get(old) !== child.outerHTML) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

// With null, no village is shown.
export function show(state) {
  village = state;
  receivedAt = performance.now();
  document.body.classList.toggle("empty", !state);
  if (!state) return;
  document.body.classList.toggle("vacation", state.on_vacation);
  byId("vacation").checked = state.on_vacation;
  fill("goods", Object.entries(state.goods).map(([name, count]) => element("li", {}, `${count} ${name}`)));
  fill("plots", state.plots.map(plotCard));
  fill("queue", state.queue.map(queueItem));
  byId("idle").hidden = state.queue.length > 0;
  tick();
}

function tick() {
  if (!village) return;
  const passed = village.on_vacation ? 0 : (performance.now() - receivedAt) / 1000;
  for (const { children: [text, bar], remaining } of document.querySelectorAll(".countdown")) {
    const left = Math.max(remaining() - passed, 0);
    text.textContent = `${bar.ariaLabel} ${clock(left)}`;
    bar.value = bar.max - left;
  }
}

// A passing word about one move.
export function say(text) {
  byId("message").textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (byId("message").textContent = ""), 3000);
}

// A warning that stays until it is replaced, or cleared with "".
export function warn(text) {
  if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
}

setInterval(tick, 100);
