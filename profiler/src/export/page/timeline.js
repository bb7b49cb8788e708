// Memory over time, stacked by role. Drag to zoom.

function ticks(low, high, count, base) {
  const rough = (high - low) / count;
  const magnitude = base ** Math.floor(Math.log(rough) / Math.log(base));
  const step = magnitude * (base === 2 ? 2 : [1, 2, 5, 10].find((factor) => factor * magnitude >= rough));
  const values = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) values.push(i * step);
  return values;
}

function timeline(device, seconds) {
  const [width, height, left, right, top, bottom] = [1160, 270, 78, 24, 26, 26];
  const { time_us: times, bytes: totals, roles } = device.curve;
  const whole = [0, Math.max(times.at(-1), seconds * 1e6, 1)];
  const used = ROLES.filter((role) => roles[role].some((value) => value > 0));
  const ceiling = Math.max(device.totals.peak, 8);
  let range = whole;
  let dragStart = null;

  const x = (time) => left + ((time - range[0]) / (range[1] - range[0])) * (width - left - right);
  const y = (value) => height - bottom - (value / ceiling) * (height - top - bottom);
  const clampedX = (time) => Math.min(Math.max(x(time), left), width - right).toFixed(1);
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" });
  const selection = svg("rect", { class: "selection", y: top, height: height - top - bottom, width: 0 });
  const readout = el("p", { class: "note" }, "\u00a0");
  const reset = el("button", { onclick: () => zoom(whole) }, "Reset zoom");

  // Each layer is drawn from the axis up to its own top, the highest first. Memory moves in steps.
  function layers() {
    const heights = times.map(() => 0);
    const paths = used.map((role) => {
      let path = `M${left},${y(0)}`;
      times.forEach((time, i) => {
        heights[i] += roles[role][i];
        path += `H${clampedX(time)}V${y(heights[i]).toFixed(1)}`;
      });
      return svg("path", { d: `${path}H${width - right}V${y(0)}Z`, fill: `var(--${role})` });
    });
    return paths.reverse();
  }

  function peakMark() {
    const at = x(device.peak_time_us);
    if (device.totals.peak === 0 || at < left || at > width - right) return [];
    const anchor = at > width - 160 ? "end" : at < left + 80 ? "start" : "middle";
    return [
      svg("circle", { class: "peak", cx: at, cy: y(device.totals.peak), r: 3.5 }),
      svg("text", { class: "peak", x: at, y: y(device.totals.peak) - 10, "text-anchor": anchor }, `peak ${bytes(device.totals.peak)}`),
    ];
  }

  function zoom(to) {
    range = to;
    reset.disabled = range === whole;
    const digits = 3 + Math.ceil(Math.log10(range[1] / (range[1] - range[0])));
    chart.replaceChildren();
    fill(chart, {}, [
      ticks(0, ceiling, 7, 2).map((value) => [
        svg("line", { class: "grid", x1: left, x2: width - right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, bytes(value).replace(".00", "")),
      ]),
      ticks(...range, 8, 10).map((time) =>
        svg("text", { x: x(time), y: height - 6, "text-anchor": "middle" }, time ? duration(time, digits) : "0")),
      layers(), peakMark(), selection,
    ]);
  }

  function timeAt(event) {
    const box = chart.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (width - left - right);
    return range[0] + Math.min(Math.max(share, 0), 1) * (range[1] - range[0]);
  }

  fill(chart, {
    onpointerdown: (event) => {
      dragStart = timeAt(event);
      chart.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) => {
      const time = timeAt(event);
      const i = Math.max(times.findLastIndex((each) => each <= time), 0);
      const parts = used.filter((role) => roles[role][i] > 0).map((role) => `${role} ${bytes(roles[role][i])}`);
      readout.textContent = [`${duration(time, 4)}: ${bytes(totals[i])}`, ...parts].join(" · ");
      if (dragStart === null) return;
      fill(selection, { x: x(Math.min(dragStart, time)), width: Math.abs(x(time) - x(dragStart)) }, []);
    },
    onpointerup: (event) => {
      const ends = [dragStart ?? timeAt(event), timeAt(event)].sort((a, b) => a - b);
      dragStart = null;
      selection.setAttribute("width", 0);
      if (x(ends[1]) - x(ends[0]) > 4 && ends[1] - ends[0] > 0.01) zoom(ends);
    },
    ondblclick: () => zoom(whole),
  }, []);
  zoom(whole);

  const legend = el("div", { class: "legend" }, used.map((role) => el("span", {}, swatch(role), role)));
  return section("timeline", "Memory over time", "Drag to zoom. Each span of time shows its true high.", reset, chart, legend, readout);
}
