// Round ticks, and a time axis that leaves out the time in which nothing happened.

// The smallest of 1, 2, 5, 10, 20... that is at least `rough`.
function roundStep(rough) {
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  return magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= rough * 0.9999);
}

// Each is a value and its label. `step` is in units of `size`.
function ticks(low, high, step, size, unit) {
  const decimals = Math.min(Math.max(-Math.floor(Math.log10(step) + 1e-9), 0), 12);
  const found = [];
  for (let i = Math.ceil(low / size / step); i * step * size <= high; i++) {
    found.push([i * step * size, i === 0 ? "0" : `${Number((i * step).toFixed(decimals))} ${unit}`]);
  }
  return found;
}

function byteTicks(high) {
  const [size, unit] = BYTE_UNITS.find(([least]) => high >= 2 * least) ?? [1, "B"];
  return ticks(0, high, Math.max(roundStep(high / size / 6), 1 / size), size, unit);
}

// From `low` to `high`, on an axis that ends at `last` and is `length` microseconds long.
function timeTicks(low, high, last, length) {
  const rough = length / 9;
  const [size, unit] = TIME_UNITS.find(([least]) => (least > 1e6 ? rough * 1.5 : last) >= least) ?? [1, "µs"];
  return ticks(low, high, roundStep(rough / size), size, unit);
}

// Maps times to places along the axis and back. Each of the `gaps` takes only a little room.
function timeAxis(end, gaps) {
  const kept = Math.max(gaps.reduce((rest, [from, to]) => rest - (to - from), end), 1);
  const knots = [[0, 0]];
  const add = (time, length) => knots.push([time, knots.at(-1)[1] + length]);
  for (const [from, to] of gaps) {
    add(from, from - knots.at(-1)[0]);
    add(to, Math.min(to - from, kept / 60));
  }
  add(end, end - knots.at(-1)[0]);
  const convert = (given, wanted) => (value) => {
    const next = knots.findIndex((knot, i) => i > 0 && knot[given] > value);
    if (next < 0) return knots.at(-1)[wanted];
    const [a, b] = [knots[next - 1], knots[next]];
    return a[wanted] + ((value - a[given]) / (b[given] - a[given])) * (b[wanted] - a[wanted]);
  };
  return { length: Math.max(knots.at(-1)[1], 1), place: convert(0, 1), time: convert(1, 0) };
}
