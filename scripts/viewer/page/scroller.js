// A list of any length, of which only the rows in sight are on the page.

const SPARE_ROWS = 8;

class Scroller {
  /** `drawRow` gives an element of `rowHeight` pixels. `head` stays in sight above the rows. */
  constructor(attributes, rowHeight, drawRow) {
    Object.assign(this, { rowHeight, drawRow, items: [], head: html("div", { class: "head" }), body: html("div") });
    this.element = html("div", { tabindex: 0, onscroll: () => this.#draw(), ...attributes },
      html("div", { class: "sheet", style: `--row: ${rowHeight}px` }, this.head, this.body));
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  set(items) {
    this.items = items;
    this.body.style.height = `${items.length * this.rowHeight}px`;
    this.range = null;
    this.#draw();
  }

  reveal(index) {
    const { element, rowHeight } = this;
    const top = index * rowHeight, room = element.clientHeight - this.head.offsetHeight;
    const isFar = top < element.scrollTop - rowHeight || top > element.scrollTop + room + rowHeight;
    element.scrollTop = isFar ? top - (room - rowHeight) / 2 : clamp(element.scrollTop, top + rowHeight - room, top);
    this.#draw();
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / this.rowHeight) - SPARE_ROWS);
    const end = first + Math.ceil(this.element.clientHeight / this.rowHeight) + 2 * SPARE_ROWS;
    if (this.range === `${first} ${end}`) return;
    this.range = `${first} ${end}`;
    this.body.style.paddingTop = `${first * this.rowHeight}px`;
    show(this.body, this.items.slice(first, end).map((item, at) => this.drawRow(item, first + at)));
    this.element.setAttribute("aria-activedescendant", this.body.querySelector(".chosen")?.id ?? "");
  }
}

/** A key handler that calls `move(down, right)`. */
const onArrows = (move) => (event) => {
  const steps = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-10, 0], PageDown: [10, 0], Home: [-Infinity, 0], End: [Infinity, 0], Enter: [0, 0],
  }[event.key];
  if (!steps || event.altKey || event.metaKey) return;
  event.preventDefault();
  move(...steps);
};
