// The peak as a flame graph, top down. A frame has the colour of the role that holds most of it.

const frameName = (frame) => frame.replace(/^(?:.*\/)?([^/]*)\((\d+)\): (.*)$/s, "$3 $1:$2");

const FLAME_PATHS = {
  module: (holder) => [...holder.module.split("."), shortOp(holder.op)],
  stack: (holder) => [...holder.stack.map(frameName).reverse(), shortOp(holder.op)],
  op: (holder) => (holder.scopes.length ? holder.scopes.map(shortOp).reverse() : [holder.op]),
};

function flameTree(peak, pathOf) {
  const newFrame = (name, parent) => ({ name, parent, bytes: 0, roles: new Map(), children: new Map() });
  const root = newFrame("peak", null);
  const add = (frame, holder) => {
    frame.bytes += holder.bytes;
    frame.roles.set(holder.role, (frame.roles.get(holder.role) ?? 0) + holder.bytes);
  };
  for (const holder of peak.holders) {
    let frame = root;
    add(root, holder);
    for (const name of pathOf(holder)) {
      if (!frame.children.has(name)) frame.children.set(name, newFrame(name, frame));
      frame = frame.children.get(name);
      add(frame, holder);
    }
  }
  root.bytes = peak.bytes; // With any holders that the page leaves out.
  return root;
}

function flameGraph(peak) {
  const ROW = 23;
  const NARROWEST = 0.002;
  const canvas = el("div", { class: "flame" });

  function show(focus) {
    const boxes = [];
    let rows = 0;
    function place(frame, start, share, row) {
      const [role] = [...frame.roles].reduce((a, b) => (b[1] > a[1] ? b : a), ["other", 0]);
      const label = `${frame.name} · ${bytes(frame.bytes)}`;
      rows = Math.max(rows, row + 1);
      boxes.push(el("button", {
        class: share < 0.025 ? "frame thin" : "frame cut",
        title: `${label}, mostly ${role}`,
        style: `left: ${start * 100}%; width: ${share * 100}%; top: ${row * ROW}px; background: var(--${role})`,
        onclick: () => show(frame),
      }, share >= 0.025 && label));
    }
    function descend(frame, start, row) {
      if (frame.bytes / focus.bytes < NARROWEST) return;
      place(frame, start, frame.bytes / focus.bytes, row);
      for (const child of [...frame.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        descend(child, start, row + 1);
        start += child.bytes / focus.bytes;
      }
    }
    const ancestors = [];
    for (let frame = focus.parent; frame; frame = frame.parent) ancestors.unshift(frame);
    ancestors.forEach((frame, row) => place(frame, 0, 1, row));
    descend(focus, 0, ancestors.length);
    canvas.replaceChildren(...boxes);
    canvas.style.height = `${rows * ROW}px`;
  }

  const keys = [
    peak.holders.some((holder) => holder.module !== UNKNOWN) && "module",
    peak.holders.some((holder) => holder.stack.length) && "stack",
    "op",
  ].filter(Boolean);
  const groupBy = (key) => show(flameTree(peak, FLAME_PATHS[key]));
  groupBy(keys[0]);
  return section("flame", "The peak, taken apart", "Click a frame to zoom, and one above it to go back.",
    el("label", {}, "By ", choice("Group the peak by", keys, groupBy)), el("div", { class: "scroll" }, canvas));
}
