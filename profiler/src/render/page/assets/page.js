// The page's sections, for one process and one device.

function growthSection(device, profile) {
  const verdict = profile.leaks.length > 0 ? "No site on this device keeps growing." : `${capitalised(profile.no_growth)}.`;
  const columns = [
    number("Per step", (site) => site.bytes_per_step),
    number("Held", (site) => site.bytes),
    text("Op", (site) => site.op),
    text("Line", (site) => baseName(site.line), { tooltip: (site) => site.line }),
    text("Held by", (site) => site.held_by ?? ""),
  ];
  return device.growth.length === 0 ? section("growth", "Growth", verdict)
    : section("growth", "Growth", "Sites whose live bytes keep rising from step to step.", null,
      plainTable(columns, device.growth), omitted(device.growth_omitted, "sites"));
}

function reconciliationSection(device, deviceName) {
  const views = [device.peak.reconciliation, device.live.reconciliation];
  const parts = (r) => [r.held_at_start, r.imports, r.profiler, r.kept_by_malloc];
  const rest = (r) => (r.untracked === null ? null : r.untracked - parts(r).reduce((sum, part) => sum + (part ?? 0), 0));
  const lines = [
    ["requested", (r) => r.requested],
    ["+ rounding", (r) => r.rounding],
    ["= allocated", (r) => r.allocated],
    views.some((r) => r.unseen) && ["+ not seen allocated", (r) => r.unseen],
    ["+ cached and fragmented", (r) => r.cached],
    ["= reserved", (r) => r.reserved],
    deviceName === "cpu" && ["+ held at the start", (r) => r.held_at_start],
    views.some((r) => r.imports) && ["+ imports", (r) => r.imports],
    views.some((r) => r.profiler) && ["+ opmem itself", (r) => r.profiler],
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
  const warnings = el("div", { id: "warnings" }, profile.warnings.map((warning) => el("p", { class: "warning" }, `Warning: ${warning.message}`)));
  const failureSections = failures.map((failure) => section(undefined, "Out of memory", "", null, el("pre", {}, failure.text)));
  fill(report, {}, profile.is_brief ? [
    warnings,
    peakSection(device, deviceName),
    leaksSection(profile.leaks),
    failureSections,
    retainersSection(device),
    section("brief", "The rest is left out", "The page has room for only the heaviest processes in full. Export this one's trace by itself to see its fixes, curve and ops."),
  ] : [
    warnings,
    peakSection(device, deviceName),
    fixesSection(device),
    leaksSection(profile.leaks),
    failureSections,
    timeline(device, profile.process.seconds),
    device.peak.bytes > 0 && flameGraph(device.peak),
    retainersSection(device),
    opTable(profile, deviceName),
    growthSection(device, profile),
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
    const chosen = names.includes(devices.value) ? devices.value : profile.main_device;
    devices.replaceChildren(...names.map((name) => el("option", {}, name)));
    devices.value = chosen;
    document.getElementById("device-switch").hidden = names.length < 2;
    const { command, seconds, virtual_gpu: machine } = profile.process;
    const remark = machine ? ` · the GPU was virtual (${machine})` : "";
    document.getElementById("process-line").textContent = `${command} · ${duration(seconds * 1e6)}${remark}`;
    render(profile, chosen);
  }

  processes.replaceChildren(...profiles.map((profile) => el("option", {}, label(profile.process))));
  document.getElementById("process-switch").hidden = profiles.length < 2;
  processes.onchange = selectProcess;
  devices.onchange = () => render(profiles[processes.selectedIndex], devices.value);
  selectProcess();
}

main();
