// Follows a job's two logs, each on a `LogScreen`. The service sends screen.js and this as one module.

const LONG_PART = 64 * 1024;
// After this many bytes in long parts, the page stops catching up and leaps to the end of the log.
const FAR_BEHIND = 2 * 1024 * 1024;
// Where the next step should come at once, or none at all.
const AT_ONCE = Symbol();
const DONE = Symbol();

export async function whileVisible(firstPause, step) {
  for (let pause = firstPause; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const next = await step();
    if (next === DONE) return;
    pause = next === AT_ONCE ? 0 : 1000;
  }
}

// Shows the log that tells most once both have the `attribute`, unless one has been chosen.
function openTheTellingLog(panel, attribute) {
  if (panel.hasAttribute("data-chosen") || panel.querySelector(`pre:not([${attribute}])`)) return;
  const [output, errors] = [...panel.querySelectorAll("pre")].map((view) => view.textContent);
  const diagnosis = document.querySelector("#diagnosis.bad");
  const line = diagnosis?.querySelector("pre")?.textContent;
  const isCauseInOutput = line && output.includes(line) && !errors.includes(line);
  if (errors && (!output || (diagnosis && !isCauseInOutput))) panel.querySelector("button[data-stream=stderr]").click();
}

function follow(panel, view) {
  const { stream } = view.dataset;
  const button = panel.querySelector(`button[data-stream=${stream}]`);
  const note = panel.querySelector("header p");
  const screen = new LogScreen(view);
  let [position, behind] = ["", 0];

  button.addEventListener("click", () => {
    panel.toggleAttribute("data-chosen", true);
    for (const each of panel.querySelectorAll("[data-stream]")) {
      const isChosen = each.dataset.stream === stream;
      if (each instanceof HTMLButtonElement) each.setAttribute("aria-pressed", isChosen);
      else each.hidden = !isChosen;
    }
    panel.querySelector("a").search = `stream=${stream}&node=${panel.dataset.node}`;
    view.scrollTop = view.scrollHeight;
  });

  whileVisible(0, async () => {
    try {
      const response = await fetch(`/jobs/${panel.dataset.job}/log?stream=${stream}&node=${panel.dataset.node}${position}`);
      if (!response.ok) {
        note.textContent = response.status === 401 ? "" : (await response.text()).slice(0, 300);
        return;
      }
      const steps = await response.json();
      const header = (name) => response.headers.get(`accelbus-${name}`);
      const [hasEnded, length] = [header("ended") === "true", Number(header("length"))];
      behind = length >= LONG_PART ? behind + length : 0;
      const leap = behind >= FAR_BEHIND;
      if (leap) behind = 0;
      position = `&offset=${header("next")}&unfinished=${header("unfinished")}&leap=${leap}`;
      note.textContent = "";

      const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 24;
      if (Number(header("skipped")) > 0) screen.leap();
      if (header("gap")) screen.note(header("gap"));
      if (length > 0 || steps.length > 0 || header("gap")) {
        screen.show(steps);
        button.classList.add("has-text");
        if (isAtEnd) view.scrollTop = view.scrollHeight;
      }
      view.dataset.empty = button.classList.contains("has-text") ? "" : hasEnded ? "It printed nothing here." : "Nothing yet.";
      if (hasEnded) {
        view.toggleAttribute("data-ended");
        openTheTellingLog(panel, "data-ended");
        return DONE;
      }
      // Progress bars and Python's logging go to standard error, which may be all that a running job prints.
      if (!view.hasAttribute("data-read")) {
        view.toggleAttribute("data-read");
        openTheTellingLog(panel, "data-read");
      }
      if (behind > 0) return AT_ONCE;
    } catch {
      // The page says that the dashboard does not answer, and the next step asks again.
    }
  });
}

export function followLog() {
  const panel = document.querySelector("#log:not([data-followed])");
  panel?.toggleAttribute("data-followed");
  panel?.querySelectorAll("pre").forEach((view) => follow(panel, view));
}
