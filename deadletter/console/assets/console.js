// Every page works without this script. It keeps the parts marked data-live up to
// date by asking for the same page again, and helps with the selection.
"use strict";

const byId = (id) => document.getElementById(id);
const boxes = () => [...document.querySelectorAll("input[name=tick][type=checkbox]")];

let { poll, version } = document.body.dataset;
let live = true;
let pressed = false;

// What the reader is using stays put, so that no click lands on another message.
function inUse(part) {
  const selection = getSelection();
  return (
    (pressed && part.matches(":hover")) ||
    part.querySelector("tbody tr:hover :is(a, button), input[name=tick]:checked") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

function show(page) {
  let whole = true;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = page.getElementById(part.id);
    if (!next || next.isEqualNode(part)) continue;
    if (inUse(part)) {
      whole = false;
      continue;
    }
    const { id, value } = part.contains(document.activeElement) ? document.activeElement : {};
    const scrolled = [part.scrollLeft, part.scrollTop];
    const said = next.querySelector("[data-say]")?.textContent;
    if (said && said !== part.querySelector("[data-say]")?.textContent) byId("said").textContent = said;
    part.replaceWith(next);
    next.scrollTo(...scrolled);
    const focused = id ? byId(id) : value && next.querySelector(`button[value="${CSS.escape(value)}"]`);
    if (focused) focused.focus({ preventScroll: true });
  }
  version = whole ? page.body.dataset.version : "";
  poll = whole ? page.body.dataset.poll : poll;
}

function refresh() {
  if (!live || document.hidden) return later();
  const request = new XMLHttpRequest(); // unlike fetch, it parses a page under Trusted Types
  request.open("GET", location.href);
  request.setRequestHeader("Mulligan-Seen", version || "none");
  request.responseType = "document";
  request.timeout = 20000;
  request.onloadend = () => {
    const { status, response } = request;
    if (status === 401 || status === 403 || status === 404) return location.reload();
    const ours = status === 200 && response?.body.dataset.poll;
    byId("offline").hidden = Boolean(ours) || status === 204;
    if (ours) show(response);
    later();
  };
  request.send();
}

function later() {
  if (poll > 0) setTimeout(refresh, poll);
  else if (byId("live")) byId("live").hidden = true;
}

function countTicks() {
  const ticked = boxes().filter((box) => box.checked).length;
  if (!byId("ticked")) return;
  byId("ticked").textContent = `${ticked} selected`;
  byId("tick-all").checked = ticked === boxes().length;
  byId("tick-all").indeterminate = ticked > 0 && ticked < boxes().length;
}

addEventListener("pointerdown", () => (pressed = true));
addEventListener("pointerup", () => (pressed = false));
addEventListener("pageshow", countTicks);

addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") for (const box of boxes()) box.checked = target.checked;
  countTicks();
});

// The button does what it says, even if the options are put back as they were.
addEventListener("input", ({ target }) => {
  if (target.closest("#options") && byId("confirm")) {
    Object.assign(byId("confirm"), { textContent: "Preview with these options", value: "revise" });
  }
});

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.name === "tick") event.preventDefault();
  if (event.key === "/" && byId("search") && !event.target.matches("input")) {
    event.preventDefault();
    byId("search").focus();
  }
});

// A link to share has only the fields that are set.
document.querySelector("form.filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

if (byId("live")) {
  byId("live").hidden = false;
  byId("live").addEventListener("click", () => byId("live").setAttribute("aria-pressed", (live = !live)));
}
later();
