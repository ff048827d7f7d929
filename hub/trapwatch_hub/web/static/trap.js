// Draws what web/chart.py worked out. A null is a period that was not observed.

const canvas = document.querySelector("canvas");
const style = getComputedStyle(document.body);
const colour = (name) => style.getPropertyValue(`--${name}`) || colour("other");

// Hatches what was not observed, and marks each liner change and treatment.
function backdrop(data) {
  return {
    id: "backdrop",
    beforeDatasetsDraw({ ctx, chartArea: area, scales: { x } }) {
      const width = area.width / data.dates.length;
      const left = (index) => x.getPixelForValue(index) - width / 2;
      ctx.save();
      ctx.beginPath();
      data.counts.forEach((count, index) => count === null && !data.between[index] && ctx.rect(left(index), area.top, width, area.height));
      ctx.clip();
      ctx.beginPath();
      for (let at = area.left; at < area.right + area.height; at += 7) {
        ctx.moveTo(at, area.top);
        ctx.lineTo(at - area.height, area.bottom);
      }
      ctx.strokeStyle = colour("hatch");
      ctx.stroke();
      ctx.restore();
      ctx.fillStyle = colour("page");
      data.between.forEach((is, index) => is && ctx.fillRect(left(index), area.top, width + 0.5, area.height));
      ctx.fillStyle = colour("muted");
      data.liners.forEach((changed, index) => {
        if (changed) ctx.fill(new Path2D(`M${x.getPixelForValue(index) - 5} ${area.top - 9}h10l-5 8z`));
      });
    },
    afterDatasetsDraw({ ctx, chartArea: area, scales: { x } }) {
      Object.assign(ctx, { fillStyle: colour("service"), font: `bold 12px ${style.fontFamily}`, textAlign: "center" });
      data.treatments.forEach((own, index) => {
        if (!own.length) return;
        ctx.fillText(own.map(([kind]) => kind[0].toUpperCase()).join(""), x.getPixelForValue(index), area.top + 10);
        ctx.fillRect(x.getPixelForValue(index) - 0.5, area.top + 14, 1, 0.9 * area.height - 14);
      });
    },
  };
}

function draw(data) {
  const line = { type: "line", yAxisID: "y", pointRadius: 0, pointHoverRadius: 0, borderWidth: 2, order: -1 };
  const bar = { type: "bar", yAxisID: "y", borderRadius: 3, maxBarThickness: 44, grouped: false };
  const datasets = [{ ...bar, label: "Caught", data: data.counts, backgroundColor: colour(data.role), minBarLength: 2 }];
  if (data.other) {
    const tone = colour(data.other.role === data.role ? "blind" : data.other.role);
    datasets.push({ ...line, label: data.other.name, data: data.other.counts, borderColor: tone, backgroundColor: tone, pointRadius: 2 });
  }
  if (data.is_unfinished) data.dates.push(`${data.dates.pop()}, so far`);
  for (const { value, window, sums } of data.thresholds) {
    datasets.push({ ...line, label: `Sum over ${window}`, data: sums, borderColor: colour("ink"), backgroundColor: colour("ink"), cubicInterpolationMode: "monotone" });
    datasets.push({ ...line, label: "Threshold", data: data.dates.map(() => value), borderColor: colour("over"), backgroundColor: colour("over"), borderDash: [6, 4] });
  }
  datasets.push({ ...bar, label: "Hours observed", data: data.hours, yAxisID: "hours", backgroundColor: colour("hours"), borderRadius: 1 });
  const axis = { stack: "both", border: { display: false }, beginAtZero: true };
  Chart.defaults.font.family = style.fontFamily;
  Chart.defaults.color = colour("muted");
  new Chart(canvas, {
    data: { labels: data.dates, datasets },
    plugins: [backdrop(data)],
    options: {
      animation: false,
      maintainAspectRatio: false,
      layout: { padding: { top: 12 } },
      interaction: { mode: "index", intersect: false },
      scales: {
        x: { grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 24 } },
        hours: { ...axis, stackWeight: 1, suggestedMax: data.weekly ? 250 : 36, grid: { display: false }, afterBuildTicks: (scale) => (scale.ticks = [{ value: scale.max / 3 }]), ticks: { callback: () => "hours" } },
        y: { ...axis, stackWeight: 9, suggestedMax: 4, grace: "5%", grid: { color: colour("line") }, ticks: { precision: 0, maxTicksLimit: 7 } },
      },
      plugins: {
        legend: { display: false },
        tooltip: {
          filter: (item) => item.raw !== null,
          callbacks: {
            title: ([item]) => item && (data.weekly ? "Week of " : "") + item.label,
            footer: ([item]) => item && [
              data.counts[item.dataIndex] === null && (data.between[item.dataIndex] ? "No photo" : "Not observed"),
              data.liners[item.dataIndex] && "Liner changed",
              ...data.treatments[item.dataIndex].map(([kind, text]) => `${kind} ${text.slice(0, 60)}`),
            ].filter(Boolean),
          },
        },
      },
    },
  });
}

if (canvas) draw(JSON.parse(canvas.dataset.chart));
