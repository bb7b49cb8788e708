// Building blocks. Names from the profile only ever become text nodes or attribute values.

// From the bottom of a stack to its top: what lasts longest comes first.
const ROLES = ["parameter", "buffer", "optimizer_state", "gradient", "input", "other", "activation", "temporary"];
const UNKNOWN = "[unknown]";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

// The namespace comes from the parser, so that the page holds no URL at all.
const SVG = el("div");
SVG.innerHTML = "<svg></svg>";
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG.firstChild.namespaceURI, tag), attributes, children);

const BYTE_UNITS = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]];
const TIME_UNITS = [[3.6e9, "h"], [6e7, "min"], [1e6, "s"], [1e3, "ms"]];

function bytes(count) {
  for (const [size, unit] of BYTE_UNITS) {
    if (Math.abs(count) >= size) return `${(count / size).toFixed(2)} ${unit}`;
  }
  return `${count} B`;
}

function duration(microseconds, digits = 3) {
  const [size, unit] = TIME_UNITS.find(([least]) => microseconds >= least) ?? [1, "µs"];
  return `${Number((microseconds / size).toPrecision(digits))} ${unit}`;
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const capitalised = (words) => words[0].toUpperCase() + words.slice(1);
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
const shortOp = (op) => op.replace(/^(autograd::engine::evaluate_function: |aten::)/, "");
const swatch = (role) => el("span", { class: "swatch", style: `background: var(--${role})` });

function section(id, title, note, controls, ...body) {
  const heading = el("div", { class: "heading" }, el("h2", {}, title), el("p", { class: "note" }, note), controls);
  return el("section", { id }, heading, body);
}

function choice(label, options, onChange) {
  const select = el("select", { "aria-label": label, onchange: () => onChange(select.value) },
    options.map((option) => el("option", {}, option)));
  return select;
}

const omitted = (count, what) => count > 0 && el("p", { class: "note" }, `${count} smaller ${what} are left out; the JSON export has them all.`);
