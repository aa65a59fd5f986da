import { h, svg } from "./dom.js";
import { clock, compact, number } from "./format.js";

/** With `open`, the last bucket is still filling, so the step to it is dotted and not a fall. */
export function sparkline(counts, { open = false, label } = {}) {
  if (!counts || counts.length < 2) return null;
  const [width, height, top] = [160, 36, Math.max(...counts, 1)];
  const points = counts.map((count, place) => [(place / (counts.length - 1)) * width, height - 2 - (count / top) * (height - 4)]);
  const closed = open ? points.slice(0, -1) : points;
  const path = (some) => `M${some.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;
  const described = { role: "img", "aria-label": `${label}, at most ${number(Math.max(...counts))}` };
  return svg("svg", { class: "spark", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", ...described },
    svg("path", { class: "area", d: `${path(closed)}V${height}H0Z` }),
    svg("path", { class: "line", d: path(closed) }),
    open && svg("path", { class: "line open", d: path(points.slice(-2)) }));
}

export const bar = (share) =>
  svg("svg", { class: "bar", "aria-hidden": "true" }, svg("rect", { width: `${(share * 100).toFixed(1)}%`, height: "100%", rx: 4 }));

/** A canvas can't read the style sheet, so an element that wears the colour is asked for it. */
function colour(name) {
  const probe = document.body.appendChild(h("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** Actual against expected counts. `show` takes {times (seconds), counts, expected, exactUntil (seconds)}. */
export function curves(signal, unit) {
  const element = h("div.curves", { role: "img", "aria-label": `${unit} over time, actual and expected` });
  let plot, shown;

  function shadeExact({ ctx, bbox }) {
    if (!shown.exactUntil) return;
    const end = Math.min(plot.valToPos(shown.exactUntil, "x", true), bbox.left + bbox.width);
    ctx.save();
    ctx.fillStyle = colour("exact");
    ctx.fillRect(bbox.left, bbox.top, Math.max(0, end - bbox.left), bbox.height);
    ctx.restore();
  }

  function options() {
    const axis = { stroke: colour("muted"), font: `12px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false } };
    const line = { width: 2, points: { show: false }, value: (_, value) => number(value) };
    return {
      ...size(),
      padding: [12, 28, 0, 0],
      cursor: { y: false, drag: { x: false } },
      scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.08, 4)] } },
      axes: [
        { ...axis, grid: { show: false }, size: 32, space: 70, incrs: [60, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200],
          values: (_, times) => times.map((time) => clock(time * 1000)) },
        { ...axis, grid: { stroke: colour("line"), width: 1 }, size: 44, space: 45, values: (_, values) => values.map(compact) },
      ],
      series: [
        { label: "Time", value: (_, time) => (time == null ? "–" : clock(time * 1000)) },
        { ...line, label: unit, stroke: colour("accent"), fill: colour("wash") },
        { ...line, label: "Still filling", stroke: colour("accent"), dash: [2, 5], class: "filling" },
        { ...line, label: "Expected", stroke: colour("expected"), dash: [7, 5], class: "expected" },
      ],
      hooks: { drawClear: [shadeExact] },
    };
  }

  const size = () => ({ width: element.clientWidth, height: element.clientWidth < 520 ? 220 : 300 });

  function data() {
    const { times, counts, expected } = shown;
    const last = counts.length - 1;
    const part = (keep) => counts.map((count, place) => (keep(place) ? count : null));
    return [times, part((place) => place < last), part((place) => place >= last - 1), expected ?? part(() => false)];
  }

  function draw() {
    plot?.destroy();
    plot = shown && element.clientWidth ? new uPlot(options(), data(), element) : null;
  }

  const resized = new ResizeObserver(() => plot?.width === element.clientWidth || draw());
  resized.observe(element);
  addEventListener("theme", draw, { signal });
  signal.addEventListener("abort", () => {
    resized.disconnect();
    plot?.destroy();
  });
  return Object.assign(element, {
    show(series) {
      shown = series;
      if (plot) plot.setData(data());
      else draw();
    },
  });
}
