// Follows a job's two logs. What a job prints goes into the page only as text.

const MOST_CHARACTERS = 400_000;
const LONG_PART = 64 * 1024;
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

// Control characters become their pictures, and a carriage return starts its line anew, as for a progress bar.
function readable(text) {
  const last = (line) => line.split("\r").findLast((part) => part) ?? "";
  const shown = text.split("\n").map(last).join("\n");
  return shown.replace(/[\0-\x08\x0b-\x1f]/g, (control) => String.fromCharCode(0x2400 + control.charCodeAt(0)));
}

function follow(panel, view) {
  const { stream } = view.dataset;
  const button = panel.querySelector(`button[data-stream=${stream}]`);
  const note = panel.querySelector("header p");
  const decoder = new TextDecoder();
  // The last line may still be written over.
  const [lines, lastLine] = [new Text(), new Text()];
  let [offset, open] = ["", ""];
  view.append(lines, lastLine);

  function add(text) {
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 24;
    open += text;
    const end = open.lastIndexOf("\n") + 1;
    lines.appendData(readable(open.slice(0, end)));
    lines.deleteData(0, Math.max(0, lines.length - MOST_CHARACTERS));
    open = open.slice(end).slice(-MOST_CHARACTERS);
    lastLine.data = readable(open);
    button.classList.add("has-text");
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }

  button.addEventListener("click", () => {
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
      const response = await fetch(`/jobs/${panel.dataset.job}/log?stream=${stream}&node=${panel.dataset.node}${offset}`);
      if (!response.ok) {
        note.textContent = response.status === 401 ? "" : (await response.text()).slice(0, 300);
        return;
      }
      const bytes = await response.arrayBuffer();
      const hasEnded = response.headers.get("accelbus-ended") === "true";
      const skipped = Number(response.headers.get("accelbus-skipped"));
      const gap = response.headers.get("accelbus-gap");
      offset = `&offset=${response.headers.get("accelbus-next")}`;
      note.textContent = "";
      if (skipped > 0) add("[This is the end of a long log. Download has what comes before it.]\n");
      if (gap) add(`${open && "\n"}[${gap}]\n`);
      if (bytes.byteLength > 0) add(decoder.decode(bytes, { stream: !hasEnded }));
      view.dataset.empty = button.classList.contains("has-text") ? "" : hasEnded ? "It printed nothing here." : "Nothing yet.";
      if (hasEnded) {
        view.toggleAttribute("data-ended");
        // A job that printed only errors opens on them.
        const isSilent = panel.querySelector("button[data-stream=stdout]:not(.has-text)");
        if (isSilent && !panel.querySelector("pre:not([data-ended])")) panel.querySelector("button.has-text")?.click();
        return DONE;
      }
      if (bytes.byteLength >= LONG_PART) return AT_ONCE;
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
