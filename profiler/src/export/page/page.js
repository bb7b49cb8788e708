// The page's sections, for one process and one device.

function peakSection(device, deviceName) {
  const SHOWN = 8;
  const { peak, totals } = device;
  const when = peak.text.split("\n")[0].replace(/^\S+ peak \S+ \S+ ?/, "");
  const roles = peak.by.role;
  const facts = [
    peak.phases.length > 1 && `Highs: ${peak.phases.map((phase) => `${phase.name} ${bytes(phase.bytes)}`).join(", ")}.`,
    peak.planned_bytes > 0 && `${bytes(peak.planned_bytes)} is the compiler's plan, and was not observed.`,
    peak.text.match(/^heap +(.*)/m)?.[1].concat("."),
    peak.idle_bytes > 0 && `${bytes(peak.idle_bytes)} is idle: no op takes it before it is freed.`,
    `In all, ${bytes(totals.allocated)} allocated in ${totals.allocations} blocks, ${bytes(totals.freed)} freed, ${bytes(device.live.bytes)} live at the end.`,
  ];
  const columns = [
    number("Size", (holder) => holder.bytes),
    text("Tensor", (holder) => (holder.shape === UNKNOWN ? `${holder.blocks} block${holder.blocks > 1 ? "s" : ""}`
      : (holder.blocks > 1 ? `${holder.blocks} × ` : "") + holder.shape)),
    text("Role", (holder) => holder.role, { swatch: true }),
    text("Op", (holder) => shortOp(holder.op), { tooltip: (holder) => holder.op }),
    text("Module", (holder) => holder.module),
    text("Tag", (holder) => holder.tag),
    text("Source", (holder) => (["heap", "planned"].includes(holder.source) ? holder.source : "")),
    text("Line", (holder) => baseName(holder.line), { tooltip: (holder) => holder.line }),
    text("Idle since", (holder) => baseName(holder.idle_since ?? "")),
  ];
  return el("section", { id: "peak" },
    el("div", { class: "heading" },
      el("h1", { title: `${peak.bytes} bytes` }, bytes(peak.bytes)), el("p", { class: "note" }, `${deviceName} peak ${when}`)),
    peak.bytes === 0 ? el("p", { class: "note" }, "Nothing was allocated on this device.") : [
      el("div", { class: "bar" }, roles.map((role) => el("span", { style: `flex: ${role.bytes / peak.bytes * 100}; background: var(--${role.name})` }))),
      el("div", { class: "legend" }, roles.map((role) => el("span", {}, swatch(role.name), `${role.name} ${bytes(role.bytes)}`))),
      plainTable(columns, peak.holders.slice(0, SHOWN)),
      el("p", { class: "note" }, facts.filter(Boolean).join(" ")),
    ]);
}

function growthSection(device, steps) {
  const verdict = steps < 4 ? "It takes at least four steps to tell." : `Nothing keeps growing over ${steps} steps.`;
  const columns = [
    number("Per step", (site) => site.bytes_per_step),
    number("Held", (site) => site.bytes),
    text("Op", (site) => site.op),
    text("Line", (site) => baseName(site.line), { tooltip: (site) => site.line }),
  ];
  return device.growth.length === 0 ? section("growth", "Growth", verdict)
    : section("growth", "Growth", "Sites whose live bytes keep rising from step to step.", null,
      plainTable(columns, device.growth), omitted(device.growth_omitted, "sites"));
}

function reconciliationSection(device, deviceName) {
  const views = [device.peak.reconciliation, device.live.reconciliation];
  const rest = (r) => (r.untracked === null ? null : r.untracked - (r.held_at_start ?? 0) - (r.kept_by_malloc ?? 0));
  const lines = [
    ["requested", (r) => r.requested],
    ["+ rounding", (r) => r.rounding],
    ["= allocated", (r) => r.allocated],
    views.some((r) => r.unseen) && ["+ not seen allocated", (r) => r.unseen],
    ["+ cached and fragmented", (r) => r.cached],
    ["= reserved", (r) => r.reserved],
    deviceName === "cpu" && ["+ held at the start", (r) => r.held_at_start],
    deviceName === "cpu" && ["+ kept by malloc", (r) => r.kept_by_malloc],
    ["+ untracked", rest],
    [deviceName === "cpu" ? "= resident set" : "= NVML", (r) => r.system],
  ].filter(Boolean);
  const cell = (value) => el("td", { class: "number" }, value === null ? "unknown" : bytes(value));
  const titles = ["", "Near the peak", "At the end"].map((title) => el("th", { class: "number" }, title));
  return section("reconciliation", "Reconciliation", "From what was asked for to what the system sees.", null,
    el("table", { class: "narrow" }, el("thead", {}, el("tr", {}, titles)), el("tbody", {}, lines.map(([name, value]) =>
      el("tr", { class: name.startsWith("=") ? "sum" : undefined }, el("td", {}, name), views.map((view) => cell(value(view))))))));
}

function render(profile, deviceName) {
  const device = profile.devices[deviceName];
  const failures = profile.out_of_memory.filter((failure) => failure.device === deviceName);
  const report = document.getElementById("report");
  report.replaceChildren();
  fill(report, {}, [
    el("div", { id: "warnings" }, profile.warnings.map((warning) => el("p", { class: "warning" }, `Warning: ${warning.message}`))),
    peakSection(device, deviceName),
    failures.map((failure) => section(undefined, "Out of memory", "", null, el("pre", {}, failure.text))),
    timeline(device, profile.process.seconds),
    device.peak.bytes > 0 && flameGraph(device.peak),
    opTable(profile, deviceName),
    growthSection(device, profile.steps),
    reconciliationSection(device, deviceName),
  ]);
}

function main() {
  const profiles = JSON.parse(document.getElementById("data").textContent);
  const [processes, devices] = ["process", "device"].map((id) => document.getElementById(id));
  const label = ({ rank, pid, host }) => `${rank === null ? "" : `rank ${rank}, `}pid ${pid} on ${host}`;

  function selectProcess() {
    const profile = profiles[processes.selectedIndex];
    const names = Object.keys(profile.devices);
    const chosen = names.includes(devices.value) ? devices.value : names.at(-1);
    devices.replaceChildren(...names.map((name) => el("option", {}, name)));
    devices.value = chosen;
    document.getElementById("device-switch").hidden = names.length < 2;
    document.getElementById("process-line").textContent = `${profile.process.command} · ${duration(profile.process.seconds * 1e6)}`;
    render(profile, chosen);
  }

  processes.replaceChildren(...profiles.map((profile) => el("option", {}, label(profile.process))));
  document.getElementById("process-switch").hidden = profiles.length < 2;
  processes.onchange = selectProcess;
  devices.onchange = () => render(profiles[processes.selectedIndex], devices.value);
  selectProcess();
}

main();
