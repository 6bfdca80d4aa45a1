// Keeps the page up to date while it is in sight. The server draws the content, and this changes only what
// differs, so that focus, selection and scrolling stay. An element with `data-keep` is left alone.

import { followLog, whileVisible } from "/log.js";

const main = document.querySelector("main");
const stale = document.querySelector("#stale");

function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if ((old.hasAttribute("data-keep") && next.hasAttribute("data-keep")) || old.isEqualNode(next)) return;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, next);
}

// Children pair up by their ids, and those without one in order.
function morphChildren(old, next) {
  const wanted = new Set([...next.children].map((child) => child.id));
  const named = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) named.set(child.id, child);
    else child.remove();
  }
  let at = old.firstChild;
  for (const child of [...next.childNodes]) {
    const twin = child.id ? named.get(child.id) : at && !at.id && at.nodeName === child.nodeName && at;
    if (!twin) {
      old.insertBefore(child, at);
      continue;
    }
    // Moving an element would reset it, so what stands in its way goes instead.
    while (at && at !== twin && !at.id) at = remove(at);
    if (at === twin) at = at.nextSibling;
    else old.insertBefore(twin, at);
    morph(twin, child);
  }
  while (at) at = remove(at);
}

function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

async function refresh() {
  const response = await fetch(location.pathname + location.search, {
    headers: { "accelbus-version": main.dataset.version },
    signal: AbortSignal.timeout(30_000),
  });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new RangeError((await response.text()).slice(0, 300));
  if (response.status === 200) {
    const next = document.createElement("template");
    next.innerHTML = await response.text();
    morphChildren(main, next.content);
    main.dataset.version = response.headers.get("accelbus-version");
    followLog();
  }
}

function say(text) {
  if (stale.textContent !== text) stale.textContent = text;
}

if (main.dataset.version) {
  followLog();
  whileVisible(1000, async () => {
    try {
      await refresh();
      say("");
    } catch (error) {
      say(`Not up to date: ${error instanceof RangeError ? error.message : "the dashboard does not answer"}. Trying again.`);
    }
  });
}

document.addEventListener("mouseover", ({ target }) => {
  if (target instanceof HTMLTimeElement) target.title = new Date(target.dateTime).toLocaleString();
});

// A button with `data-copy` copies the command before it.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button[data-copy]")) return;
  const command = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  } catch {
    // A page that has come over plain HTTP from another machine has no `clipboard`.
    getSelection().selectAllChildren(command);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
