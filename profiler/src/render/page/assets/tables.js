// A column has a title and a value, and may have a format, a tooltip, or a swatch.

const text = (title, value, more = {}) => ({ title, value, ...more });
const number = (title, value, format = bytes) => ({ title, value, format, numeric: true });

// A short value stays on one line. A long one breaks at spaces and dots, or else anywhere.
function textCell(value, title) {
  const [SHORT, LONGEST_WORD] = [28, 32];
  if (value.length <= SHORT) return el("td", { title }, value);
  const parts = value.match(/[^.]+\.?|\./g);
  const hasLongWord = value.split(/[ .]/).some((word) => word.length > LONGEST_WORD);
  return el("td", { class: hasLongWord ? "words anywhere" : "words", title },
    parts.map((part, i) => [part, i + 1 < parts.length && !/^py\b|^[\d.]/.test(parts[i + 1]) && el("wbr")]));
}

function tableRow(columns, item) {
  return el("tr", {}, columns.map((column) => {
    const value = column.value(item);
    if (column.numeric) return el("td", { class: "number" }, column.format(value));
    return column.swatch ? el("td", {}, value && swatch(column.swatch(item)), value) : textCell(value, column.tooltip?.(item));
  }));
}

// Text columns in which nothing is known are left out.
function plainTable(allColumns, items) {
  const known = (column) => column.numeric || items.some((item) => ![UNKNOWN, ""].includes(column.value(item)));
  const columns = allColumns.filter(known);
  const titles = columns.map((column) => el("th", { class: column.numeric ? "number" : undefined }, column.title));
  return el("div", { class: "scroll" },
    el("table", {}, el("thead", {}, el("tr", {}, titles)), el("tbody", {}, items.map((item) => tableRow(columns, item)))));
}

function opTable(profile, deviceName) {
  const side = deviceName === "cpu" ? "cpu" : "device";
  const allocated = number("Allocated", (row) => row[`${side}_memory_allocated`]);
  const shapes = text("Input shapes", (row) => JSON.stringify(row.input_shapes));
  const fixed = [
    text("Name", (row) => row.key),
    number("Calls", (row) => row.count, String),
    allocated,
    number("Freed", (row) => row[`${side}_memory_freed`]),
    number("Net", (row) => row[`${side}_memory_usage`]),
    number("Self net", (row) => row[`self_${side}_memory_usage`]),
    number("Peak", (row) => row[`${side}_memory_peak`]),
    number("CPU time", (row) => row.cpu_time_total, duration),
  ];
  let sortColumn = allocated;
  let descending = true;
  const holder = el("div");
  const filter = el("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: draw });
  const byShape = el("input", { type: "checkbox", onchange: draw });

  function heading(column) {
    const sort = () => {
      descending = column === sortColumn ? !descending : Boolean(column.numeric);
      sortColumn = column;
      draw();
    };
    const order = column === sortColumn ? (descending ? "descending" : "ascending") : undefined;
    return el("th", { class: column.numeric ? "number" : undefined, "aria-sort": order }, el("button", { onclick: sort }, column.title));
  }

  function draw() {
    const key = byShape.checked ? "rows_by_input_shape" : "rows";
    const columns = byShape.checked ? [...fixed, shapes] : fixed;
    const rows = profile[key].filter((row) => row.key.toLowerCase().includes(filter.value.toLowerCase()));
    rows.sort((a, b) => {
      const [first, second] = [sortColumn.value(a), sortColumn.value(b)];
      return (first < second ? -1 : first > second ? 1 : 0) * (descending ? -1 : 1);
    });
    const table = el("table", {}, el("thead", {}, el("tr", {}, columns.map(heading))), el("tbody", {}, rows.map((row) => tableRow(columns, row))));
    holder.replaceChildren(el("div", {}, el("div", { class: "scroll" }, table), omitted(profile[`${key}_omitted`], "rows")));
  }

  draw();
  const note = side === "cpu" ? "CPU bytes." : "Bytes on all accelerators.";
  const controls = [profile.rows_by_input_shape.length > 0 && el("label", {}, byShape, " By input shape"), filter];
  return section("ops", "Ops and scopes", `${note} Click a column to sort.`, controls, holder);
}
