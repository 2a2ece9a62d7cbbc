// Builds elements. Children that are strings become text, never markup.

const byId = (id) => document.getElementById(id);

/** An attribute that is a function becomes a handler. Children that are false, null or "" are left out. */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) content.append(child);
  element.replaceChildren(content);
  return element;
}

const html = (name, attributes = {}, ...children) => build(document.createElement(name), attributes, children);
const svg = (name, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
const action = (label, onclick) => html("button", { class: "action", onclick }, label);
const tableRow = (kind, cells, attributes = {}) => html("tr", attributes, cells.map((cell) => html(kind, {}, cell)));
