// The server says how many seconds are left. The page counts them down by its own steady clock,
// so a wrong clock on the player's machine changes nothing.
const byId = (id) => document.getElementById(id);
let village, receivedAt, layout, messageTimer;
let countdowns = [];
let latest = 0;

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
  return element("button", { onclick: () => move(path), disabled }, label);
}

function countdown(label, seconds, remaining) {
  const text = element("div", { className: "note" });
  const bar = element("progress", { max: seconds, ariaLabel: label });
  countdowns.push({ text, bar, label, remaining });
  return element("div", {}, text, bar);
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

function clock(seconds) {
  const whole = Math.ceil(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

function show(state) {
  village = state;
  receivedAt = performance.now();
  byId("vacation").checked = state.on_vacation;
  // Drawn again only when more than a countdown has changed, so that buttons keep their focus.
  const fresh = JSON.stringify(state, (name, value) => (name === "remaining" ? 0 : value));
  if (fresh !== layout) {
    layout = fresh;
    countdowns = [];
    document.body.classList.toggle("vacation", state.on_vacation);
    byId("goods").replaceChildren(...Object.entries(state.goods).map(([name, count]) => element("li", {}, `${count} ${name}`)));
    byId("plots").replaceChildren(...state.plots.map(plotCard));
    byId("queue").replaceChildren(...state.queue.map(queueItem));
    byId("idle").hidden = state.queue.length > 0;
  }
  tick();
}

function tick() {
  const passed = village.on_vacation ? 0 : (performance.now() - receivedAt) / 1000;
  for (const { text, bar, label, remaining } of countdowns) {
    const left = Math.max(remaining() - passed, 0);
    text.textContent = `${label} ${clock(left)}`;
    bar.value = bar.max - left;
  }
}

function say(text) {
  byId("message").textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (byId("message").textContent = ""), 3000);
}

async function ask(path, options) {
  const number = ++latest;
  try {
    const answer = await fetch(path, options);
    const body = await answer.json();
    if (!answer.ok) say(body.detail);
    else if (number === latest) show(body);
  } catch {
    say("The server is not answering.");
  }
}

function move(path, body) {
  const headers = { "Content-Type": "application/json" };
  return ask(`villages/${village.id}/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
}

if (/^#\d+$/.test(location.hash)) await ask(`villages/${location.hash.slice(1)}`);
if (!village) await ask("villages", { method: "POST" });
history.replaceState(null, "", `#${village.id}`);
byId("vacation").onchange = (event) => move("vacation", { on: event.target.checked });
setInterval(tick, 100);
setInterval(() => ask(`villages/${village.id}`), 500);
