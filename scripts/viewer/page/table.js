// The table, with a fixed header and key column. It draws only the rows in sight.

const FILTERS = { wrong: (cell) => cell.isLoss, different: (cell) => cell.differs };
const SQUEEZED_CHARS = 15; // long values are cut to this before the table scrolls sideways

class TablePane {
  constructor(episodes, update) {
    Object.assign(this, lineUp(episodes.map((own) => own.table)), { update });
    this.scroller = new Scroller(
      { class: "table", role: "grid", "aria-label": "Table", onkeydown: onArrows((down, right) => this.#move(down, right)) },
      episodes.length > 1 ? 44 : 26, (row) => this.#row(row));
    this.element = this.scroller.element;
    const widths = this.columns.map((column, at) => this.#width(column, at));
    const least = widths.map((width) => Math.min(width, SQUEEZED_CHARS));
    this.element.style.setProperty("--columns", widths.map((width, at) => `minmax(${least[at]}ch, ${width}fr)`).join(" "));
    this.element.style.setProperty("--width", `${least.reduce((a, b) => a + b, 0)}ch`);
  }

  draw(time) {
    if (time !== this.time) this.current = rowsAt(this.rows, (this.time = time));
    const wanted = Object.hasOwn(FILTERS, choices.only) ? FILTERS[choices.only] : null, text = choices.find?.toLowerCase();
    const holdsText = ({ versions }) => versions.some(({ write, cell }) => (write?.value ?? cell?.gold)?.toLowerCase().includes(text));
    this.element.dataset.only = wanted ? choices.only : "";
    this.scroller.set(this.current.filter(({ cells }) => (!wanted || cells.some(wanted)) && (!text || cells.some(holdsText))));
    show(this.scroller.head, html("div", { class: "row", role: "row" }, this.columns.map(({ name }, at) => {
      const losses = this.current.filter(({ cells }) => cells[at].versions[0].isLoss).length;
      return html("div", { role: "columnheader", title: name }, html("span", {}, name),
        losses > 0 && html("small", { class: "worse", title: "wrong or missing" }, count(losses)));
    })));
  }

  /** How many cells each filter leaves. */
  tally(filter) {
    return this.current.reduce((sum, { cells }) => sum + cells.filter(FILTERS[filter]).length, 0);
  }

  chosen() {
    const [number, at] = (choices.cell ?? "").split(".").map(parseFloat);
    const row = this.current.find((own) => own.number === number);
    return row?.cells[at] && { row, at, column: this.columns[at], cell: row.cells[at] };
  }

  revealChosen() {
    const index = this.scroller.items.indexOf(this.chosen()?.row);
    if (index < 0) return;
    this.scroller.reveal(index);
    const cell = this.element.querySelector(".chosen"), key = cell.parentElement.firstChild;
    if (cell === key) return;
    const [left, right] = [cell.offsetLeft - key.offsetWidth, cell.offsetLeft + cell.offsetWidth - this.element.clientWidth];
    this.element.scrollLeft = clamp(this.element.scrollLeft, right, left);
  }

  #choose(row, at) {
    this.update({ cell: `${row.number}.${at}`, agent: null });
    this.revealChosen();
  }

  #move(down, right) {
    const rows = this.scroller.items, chosen = this.chosen(), index = rows.indexOf(chosen?.row);
    if (!rows.length) return;
    if (index < 0) return this.#choose(rows[0], 0);
    this.#choose(rows[clamp(index + down, 0, rows.length - 1)], clamp(chosen.at + right, 0, this.columns.length - 1));
  }

  #row(row) {
    return html("div", { class: "row", role: "row" }, row.cells.map(({ versions, differs, isLoss }, at) => {
      const chosen = choices.cell === `${row.number}.${at}`;
      const shown = differs ? versions : [versions.find((own) => own.write) ?? versions[0]];
      return html("div", {
        id: `cell-${row.number}-${at}`, role: "gridcell", "aria-selected": chosen, onclick: () => this.#choose(row, at),
        class: ["cell", chosen && "chosen", differs && "differs", isLoss && "loss"],
      }, shown.map(({ write, cell, state }, side) => {
        const text = write?.value ?? (state === "missed" && this.columns[at].key ? cell.gold : cell ? "?" : "–");
        return html("div", { class: ["value", state, !write && "faint"], title: text, "data-side": differs ? "AB"[side] : null }, text);
      }));
    }));
  }

  /** Wide enough for nine values in ten. */
  #width({ name }, at) {
    const lengths = this.rows.map(({ cells }) => (standing(cells[at][0], Infinity)?.value ?? cells[at][0]?.gold ?? "").length);
    const usual = lengths.sort((a, b) => a - b)[Math.floor(0.9 * lengths.length)] ?? 0;
    return clamp(Math.max(usual + 3, Math.min(name.length, 10) + 5), 9, 26);
  }
}
