// Building elements. Text from users, pages and models only ever becomes text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (Array.isArray(value)) element.setAttribute(name, value.filter(Boolean).join(" "));
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace an element's content. What had the focus gets it back, if it has a `data-focus` to be known by. */
function show(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  element.replaceChildren(fill(document.createDocumentFragment(), {}, children));
  if (focused) element.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

const faint = (...children) => html("span", { class: "faint" }, children);
const notice = (text) => html("p", { class: "notice" }, text);
const option = (value, label = value) => html("option", { value }, label);
const button = (label, onclick, attributes = {}) => html("button", { onclick, ...attributes }, label);
const tableRow = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));

const fixed = (value) => (value == null ? "–" : value.toFixed(3));
// In a large table one agent's share is tiny, and must not pass for zero.
const magnitude = (size) => size.toFixed(size > 5e-7 && size < 1e-3 ? 6 : 3);
const signed = (value) => (value == null ? "" : (value < 0 ? "−" : "+") + magnitude(Math.abs(value)));
const count = (value) => Math.round(value).toLocaleString("en");
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const brief = (value) => String(Number(value.toPrecision(3)));
const joined = (parts) => parts.filter(Boolean).join(" · ");
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const extent = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
