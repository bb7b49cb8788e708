// Memory over time, stacked by role, with steps and phases. Drag to zoom.

// The stretches of time in which a list of the curve has one value.
function stretches(times, values, end) {
  const found = [];
  times.forEach((time, i) => {
    if (found.length && found.at(-1).value === values[i]) return;
    if (found.length) found.at(-1).to = time;
    found.push({ value: values[i], from: time, to: end });
  });
  return found.filter((stretch) => stretch.value !== null);
}

function timeline(device, seconds) {
  const [width, height, left, right, top, bottom, strip] = [1160, 300, 70, 24, 40, 44, 16];
  const { time_us: times, bytes: totals, roles, reserved, step: steps, phase: phases } = device.curve;
  const gaps = device.screen.empty_times_us;
  // A process takes a while to exit, in which nothing happens either.
  const busy = gaps.reduce((rest, [from, to]) => rest - (to - from), times.at(-1));
  const end = Math.max(Math.min(seconds * 1e6, times.at(-1) + busy / 20), times.at(-1), 1);
  const axis = timeAxis(end, gaps);
  const whole = [0, axis.length];
  const used = ROLES.filter((role) => roles[role].some((value) => value > 0));
  const hasReserved = reserved.some((value, i) => value > totals[i]);
  const ceiling = Math.max(device.totals.peak, ...reserved, 8);
  const stepTimes = stretches(times, steps, end);
  // Phases are known at each point of the curve, which says little once a step has few of those.
  const stepCount = stepTimes.at(-1)?.value ?? 0;
  const phaseTimes = new Set(phases.filter(Boolean)).size > 1 && times.length >= 8 * stepCount ? stretches(times, phases, end) : [];
  let range = whole;
  let dragStart = null;

  const xOfPlace = (place) => left + ((place - range[0]) / (range[1] - range[0])) * (width - left - right);
  const x = (time) => xOfPlace(axis.place(time));
  const y = (value) => height - bottom - (value / ceiling) * (height - top - bottom);
  const clampedX = (time) => Math.min(Math.max(x(time), left), width - right);
  const isShown = (time) => x(time) >= left - 0.01 && x(time) <= width - right;
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" });
  const selection = svg("rect", { class: "selection", y: top, height: height - top - bottom, width: 0 });
  const readout = el("p", { class: "note" }, "\u00a0");
  const reset = el("button", { onclick: () => zoom(whole) }, "Reset zoom");

  // Memory moves in jumps.
  const outline = (values) => times.reduce((path, time, i) => `${path}H${clampedX(time).toFixed(1)}V${y(values[i]).toFixed(1)}`,
    `M${left},${y(0)}`).concat(`H${width - right}`);

  // Each layer is drawn from the axis up to its own top, the highest first. Its outline shows a high
  // that is too short to have a width.
  function layers() {
    let heights = times.map(() => 0);
    return used.map((role) => {
      heights = heights.map((below, i) => below + roles[role][i]);
      return svg("path", { d: `${outline(heights)}V${y(0)}Z`, fill: `var(--${role})`, stroke: `var(--${role})` });
    }).reverse();
  }

  function peakMark() {
    const at = x(device.peak_time_us);
    if (device.totals.peak === 0 || !isShown(device.peak_time_us)) return [];
    const anchor = at > width - 160 ? "end" : at < left + 80 ? "start" : "middle";
    return [
      svg("circle", { class: "peak", cx: at, cy: y(device.totals.peak), r: 3.5 }),
      svg("text", { class: "peak", x: at, y: y(device.totals.peak) - 8, "text-anchor": anchor }, `peak ${bytes(device.totals.peak)}`),
    ];
  }

  function stepMarks() {
    const shown = stepTimes.filter((step) => isShown(step.from));
    if (shown.length === 0) return [];
    const room = x(shown.at(-1).from) - x(shown[0].from);
    const stride = Math.max(roundStep(Math.max((shown.at(-1).value - shown[0].value) * 64 / Math.max(room, 1), 1)), 1);
    let [lastRound, lastX] = [-1, -Infinity];
    return shown.map(({ value, from }) => {
      const at = x(from);
      if (Math.floor(value / stride) === lastRound || at - lastX < 56) return [];
      [lastRound, lastX] = [Math.floor(value / stride), at];
      return [
        svg("line", { class: "step", x1: at, x2: at, y1: 2, y2: y(0) }),
        at < width - 64 && svg("text", { x: at + 4, y: 12 }, `step ${value}`),
      ];
    });
  }

  const phaseStrip = () => phaseTimes.map(({ value, from, to }) => {
    const [start, length] = [clampedX(from), clampedX(to) - clampedX(from)];
    return length > 0 && [
      svg("rect", { class: "phase", x: start, y: y(0) + 4, width: length, height: strip, fill: `var(--${value})` }, svg("title", {}, value)),
      length > 7 * value.length + 6 && svg("text", { class: "phase", x: start + length / 2, y: y(0) + strip, "text-anchor": "middle" }, value),
    ];
  });

  const gapMarks = () => gaps.map(([from, to]) => clampedX(to) > clampedX(from) &&
    svg("rect", { class: "gap", x: clampedX(from), y: top, width: clampedX(to) - clampedX(from), height: y(0) - top },
      svg("title", {}, `${duration(to - from)} left out`)));

  function timeLabels() {
    let lastX = -Infinity;
    const edges = [axis.time(range[0]), ...gaps.flat(), axis.time(range[1])];
    const parts = edges.flatMap((from, i) => (i % 2 ? [] : [[Math.max(from, edges[0]), Math.min(edges[i + 1], edges.at(-1))]]));
    const all = parts.flatMap(([from, to]) => timeTicks(from, to, edges.at(-1), range[1] - range[0]));
    return all.map(([time, label]) => {
      if (x(time) - lastX < 60) return [];
      lastX = x(time);
      return svg("text", { class: "time", x: lastX, y: height - 6, "text-anchor": "middle" }, label);
    });
  }

  function zoom(to) {
    range = to;
    reset.disabled = range === whole;
    chart.replaceChildren();
    fill(chart, {}, [
      byteTicks(ceiling).map(([value, label]) => [
        svg("line", { class: "grid", x1: left, x2: width - right, y1: y(value), y2: y(value) }),
        svg("text", { class: "size", x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label),
      ]),
      timeLabels(), layers(), hasReserved && svg("path", { class: "reserved", d: outline(reserved) }),
      gapMarks(), phaseStrip(), stepMarks(), peakMark(), selection,
    ]);
  }

  function placeAt(event) {
    const box = chart.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (width - left - right);
    return range[0] + Math.min(Math.max(share, 0), 1) * (range[1] - range[0]);
  }

  function describe(time) {
    const i = Math.max(times.findLastIndex((each) => each <= time), 0);
    const when = [duration(time, 4), steps[i] && `step ${steps[i]}`, phaseTimes.length && phases[i]].filter(Boolean).join(", ");
    const parts = used.filter((role) => roles[role][i] > 0).map((role) => `${role} ${bytes(roles[role][i])}`);
    return [`${when}: ${bytes(totals[i])}`, ...parts, hasReserved && `reserved ${bytes(reserved[i])}`].filter(Boolean).join(" · ");
  }

  fill(chart, {
    onpointerdown: (event) => {
      dragStart = placeAt(event);
      chart.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) => {
      const place = placeAt(event);
      readout.textContent = describe(axis.time(place));
      if (dragStart === null) return;
      fill(selection, { x: xOfPlace(Math.min(dragStart, place)), width: Math.abs(xOfPlace(place) - xOfPlace(dragStart)) }, []);
    },
    onpointerup: (event) => {
      const ends = [dragStart ?? placeAt(event), placeAt(event)].sort((a, b) => a - b);
      dragStart = null;
      selection.setAttribute("width", 0);
      if (xOfPlace(ends[1]) - xOfPlace(ends[0]) > 4 && ends[1] - ends[0] > 0.01) zoom(ends);
    },
    ondblclick: () => zoom(whole),
  }, []);
  zoom(whole);

  const legend = el("div", { class: "legend" },
    used.map((role) => el("span", {}, swatch(role), role)),
    hasReserved && el("span", {}, el("span", { class: "swatch dashes" }), `reserved, at most ${bytes(device.totals.peak_reserved)}`),
    phaseTimes.length > 0 && el("span", { class: "phases" }, "Phases:",
      [...new Set(phaseTimes.map((phase) => phase.value))].map((phase) => el("span", {}, swatch(phase), phase))));
  const skipped = gaps.length ? ` ${duration(times.at(-1) - busy)} of start-up with no change is left out.` : "";
  return section("timeline", "Memory over time", `Drag to zoom. Each span of time shows its true high.${skipped}`, reset, chart, legend, readout);
}
