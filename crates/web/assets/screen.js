// Draws a log as a terminal would, from the steps that the service makes of it. What a job prints goes into
// the page only as text. Only the last lines are kept, and only those that have changed are drawn again.

const MOST_LINES = 5000;
// A line costs its characters, and `SPAN_COST` more for each change of style.
const MOST_COST = 400_000;
const SPAN_COST = 12;
// A longer line goes on in the next.
const LONGEST_LINE = 10_000;
// How far a sequence can move the cursor, as if the terminal had this size.
const [ROWS, COLUMNS] = [200, 500];
// A line with these is a bar or part of a table, which wrapping would break.
const DRAWN = /[\u2500-\u259f]/;

const PLAIN = {};
// The style sheet makes each colour light or dark enough for the theme.
const COLOURS = [
  "var(--soft)", "#d7303c", "#1fa85a", "#d9a400", "#3d74f0", "#c040c8", "#12a5b8", "var(--text)",
  "var(--soft)", "#ff5560", "#35d07a", "#f2c230", "#6a9bff", "#e570ee", "#35cfe0", "var(--text)",
];
const SWITCHES = {
  1: { bold: true }, 2: { faint: true }, 3: { italic: true }, 4: { underlined: true }, 7: { inverse: true }, 9: { struck: true },
  22: { bold: false, faint: false }, 23: { italic: false }, 24: { underlined: false }, 27: { inverse: false }, 29: { struck: false },
  39: { ink: null }, 49: { paper: null },
};

// One of the 256: 16 with names, a cube of 216, and 24 greys.
function indexedColour(index) {
  if (index < 16) return COLOURS[index];
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

// The style after an SGR sequence.
function restyled(old, parameters) {
  let style = { ...old };
  while (parameters.length > 0) {
    const [code, ...parts] = parameters.shift();
    if (code === 0) style = {};
    else if (code === 4 && parts[0] === 0) style.underlined = false;
    else if (code in SWITCHES) Object.assign(style, SWITCHES[code]);
    else if (code === 38 || code === 48 || code === 58) {
      // The colour follows after colons or after semicolons. 58 is the underline's, which is not shown.
      const [kind, ...values] = parts.length > 0 ? parts : parameters.splice(0, parameters[0]?.[0] === 2 ? 4 : 2).flat();
      let colour = null;
      if (kind === 5 && values[0] < 256) colour = indexedColour(values[0]);
      if (kind === 2 && values.length >= 3) colour = `rgb(${values.slice(-3)})`;
      if (code !== 58) style[code === 38 ? "ink" : "paper"] = colour;
    } else {
      for (const [first, part, offset] of [[30, "ink", 0], [40, "paper", 0], [90, "ink", 8], [100, "paper", 8]]) {
        if (code >= first && code < first + 8) style[part] = COLOURS[code - first + offset];
      }
    }
  }
  return Object.values(style).some(Boolean) ? style : PLAIN;
}

function styledText(text, style) {
  if (style === PLAIN) return text;
  const span = document.createElement("span");
  span.textContent = text;
  for (const [name, value] of Object.entries(style).filter(([, value]) => value)) {
    span.classList.add(name);
    if (value !== true) span.style.setProperty(`--log-${name}`, value);
  }
  return span;
}

class Line {
  characters = [];
  styles = [];
  isChanged = true;
  cost = 0;
  element = null;

  put(column, character, style) {
    while (this.characters.length < column) {
      this.characters.push(" ");
      this.styles.push(PLAIN);
    }
    this.characters[column] = character;
    this.styles[column] = style;
    this.isChanged = true;
  }

  eraseFrom(column) {
    this.characters.splice(column);
    this.styles.splice(column);
    this.isChanged = true;
  }

  eraseThrough(column) {
    this.characters.fill(" ", 0, column + 1);
    this.styles.fill(PLAIN, 0, column + 1);
    this.isChanged = true;
  }

  draw(isLast) {
    const { characters, styles } = this;
    const parts = [];
    for (let start = 0, end = 1; start < characters.length; end++) {
      if (styles[end] === styles[start]) continue;
      parts.push(styledText(characters.slice(start, end).join(""), styles[start]));
      start = end;
    }
    this.element ??= document.createElement("span");
    this.element.replaceChildren(...parts, isLast ? "" : "\n");
    this.element.classList.toggle("unbroken", DRAWN.test(this.element.textContent));
    this.cost = characters.length + SPAN_COST * parts.length;
    this.isChanged = false;
  }
}

class LogScreen {
  #view;
  #lines;
  #row;
  #column;
  #style;
  // The cursor cannot go above this row, so that no note is written over.
  #top;

  constructor(view) {
    this.#view = view;
    this.#clear();
  }

  #clear() {
    this.#view.replaceChildren();
    this.#lines = [new Line()];
    this.#row = this.#column = this.#top = 0;
    this.#style = PLAIN;
  }

  // Starts anew at a later place in the log.
  leap() {
    this.#clear();
    this.#view.toggleAttribute("data-cut", true);
  }

  // Adds a line that is not the job's.
  note(text) {
    const style = this.#style;
    this.#row = this.#lines.length - 1;
    this.#style = { faint: true };
    this.#write(`${this.#lines[this.#row].characters.length > 0 ? "\n" : "\r"}[${text}]\n`);
    this.#style = style;
    this.#top = this.#row;
  }

  show(steps) {
    for (const step of steps) {
      if (typeof step === "string") this.#write(step);
      else if (step.style) this.#style = restyled(this.#style, step.style);
      else this.#move(...step);
    }
    this.#draw();
  }

  #write(text) {
    for (const character of text) {
      if (character === "\n") this.#newLine();
      else if (character === "\r") this.#column = 0;
      else if (character === "\b") this.#column = Math.max(0, this.#column - 1);
      else {
        if (this.#column >= LONGEST_LINE) this.#newLine();
        this.#lines[this.#row].put(this.#column++, character, this.#style);
      }
    }
  }

  #newLine() {
    this.#column = 0;
    if (++this.#row < this.#lines.length) return;
    this.#lines.at(-1).isChanged = true;
    this.#lines.push(new Line());
    if (this.#lines.length > 2 * MOST_LINES) this.#drop(MOST_LINES);
  }

  #move(letter, number) {
    const [count, line, last] = [Math.max(1, number), this.#lines[this.#row], this.#lines.length - 1];
    if ("AF".includes(letter)) this.#row = Math.max(this.#top, last - ROWS, this.#row - count);
    if ("BE".includes(letter)) this.#row = Math.min(last, this.#row + count);
    if ("EF".includes(letter)) this.#column = 0;
    if (letter === "C") this.#column = Math.max(this.#column, Math.min(COLUMNS, this.#column + count));
    if (letter === "D") this.#column = Math.max(0, this.#column - count);
    if (letter === "G") this.#column = Math.min(COLUMNS, count - 1);
    if (letter === "K" && number === 1) line.eraseThrough(this.#column);
    else if (letter === "K") line.eraseFrom(number === 0 ? this.#column : 0);
    // Clearing the whole screen is ignored, since a log's reader wants what came before.
    if (letter === "J" && number === 0) {
      line.eraseFrom(this.#column);
      for (const below of this.#lines.splice(this.#row + 1)) below.element?.remove();
    }
  }

  #drop(count) {
    for (const line of this.#lines.splice(0, count)) line.element?.remove();
    this.#row = Math.max(0, this.#row - count);
    this.#top = Math.max(0, this.#top - count);
    this.#view.toggleAttribute("data-cut", true);
  }

  // It goes from the end, so that no line is drawn only to be dropped.
  #draw() {
    const lines = this.#lines;
    let [first, cost, next] = [lines.length, 0, null];
    while (first > 0 && lines.length - first < MOST_LINES && cost < MOST_COST) {
      const line = lines[--first];
      if (line.isChanged) line.draw(next === null);
      if (!line.element.isConnected) this.#view.insertBefore(line.element, next);
      cost += line.cost;
      next = line.element;
    }
    if (first > 0) this.#drop(first);
  }
}

