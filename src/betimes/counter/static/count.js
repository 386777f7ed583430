// Counts this page, and each that a single-page app shows. betimes.goal("name") counts a goal.
(() => {
  const script = document.currentScript;
  let shown, referrer = document.referrer.split("/", 3).join("/");

  function send(fields) {
    const url = new URL("hit.gif", script.src);
    url.search = new URLSearchParams({ site: script.dataset.site, ...fields });
    fetch(url, { mode: "no-cors", credentials: "omit", keepalive: true, referrerPolicy: "no-referrer" })
      .catch(() => {});
  }

  function view() {
    const route = (location.hash.match(/^#!?\/[^?&]*/) || [""])[0];
    if (document.prerendering || shown === location.pathname + route) return;
    shown = location.pathname + route;
    // The rest of a query may be private, so it never leaves the browser.
    const tags = [...new URLSearchParams(location.search)].filter(([name]) => /^utm_(campaign|source)$/.test(name));
    const path = location.pathname + "?" + new URLSearchParams(tags) + route;
    send({ path, ref: referrer, screen: screen.width + "x" + screen.height });
    referrer = "";
  }

  for (const name of ["pushState", "replaceState"]) {
    const original = history[name];
    history[name] = function (...given) {
      original.apply(this, given);
      view();
    };
  }
  const goal = (name) => name && send({ goal: name });
  window.betimes = { goal };
  addEventListener("popstate", view);
  addEventListener("pageshow", (event) => event.persisted && view((shown = null)));
  addEventListener("click", (event) => goal(event.target.closest?.("[data-goal]")?.dataset.goal), true);
  document.addEventListener("prerenderingchange", view);
  view();
})();
