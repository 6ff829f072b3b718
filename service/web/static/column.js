// Plots under one another, which line up above one time axis and follow the page's width and colours.
"use strict";

const LONGEST_ON_A_PAGE = 12; // Plots. Only a printed column is longer, and there the axis cannot follow the reader.
const LABELLED_EVERY = 5;

class PlotColumn {
  constructor() {
    this.node = el("div.charts");
    this.group = `charts-${Math.random()}`;
    this.plots = [];
    new ResizeObserver(() => this.node.clientWidth !== this.width && this.draw()).observe(this.node);
    DARK.addEventListener("change", () => this.draw());
  }

  /** Each of `kinds` is what one Plot is constructed from. `figure` wraps a plot, given its place too. */
  replace(kinds, figure) {
    for (const { plot } of [...this.plots, this.axis ?? []].flat()) plot.destroy();
    this.plots = kinds.map((kind, index) => {
      const isLabelled = kinds.length > LONGEST_ON_A_PAGE && index % LABELLED_EVERY === 0 && index < kinds.length - 1;
      return new Plot({ ...kind, group: this.group, isLabelled });
    });
    this.axis = kinds.length ? new TimeAxis(kinds[0]) : null;
    fill(this.node, this.plots.map(figure), this.axis?.node);
  }

  draw() {
    this.width = this.node.clientWidth;
    if (!this.width || !this.axis) return;
    const margin = Math.max(...this.plots.map((plot) => axisWidth(plot.valueRange)));
    const { range } = this.plots[0].view;
    const named = new Set(); // An event is named above the first plot that has it.
    for (const plot of this.plots) {
      const fresh = (plot.view.events ?? []).filter(({ id, x }) => !named.has(id) && x >= range[0] && x <= range[1]);
      for (const { id } of fresh) named.add(id);
      plot.draw(this.width, margin, fresh);
    }
    this.axis.draw(this.width, margin, range);
  }
}

/** A chart of nothing but its labels, which the style sheet keeps on the screen while any plot is. */
class TimeAxis {
  constructor({ timed, timeZone }) {
    Object.assign(this, { node: el("div.time-axis"), range: [0, 1], margin: 0 });
    this.plot = new uPlot({
      width: 300,
      height: TIME_AXIS_HEIGHT,
      padding: [0, RIGHT_MARGIN, 0, () => this.margin],
      legend: { show: false },
      cursor: { show: false },
      ...zoned(timeZone),
      scales: { x: { time: timed, range: () => this.range } },
      axes: [{ ...axisStyle(false), ...timeAxis({ timed, timeZone, isLabelled: true }), ticks: { stroke: () => colour("line"), width: 1, size: 4 }, gap: 3 }, { show: false }],
      series: [{}, { points: { show: false } }],
    }, [[], []], this.node);
  }

  draw(width, margin, range) {
    Object.assign(this, { margin, range });
    this.plot.batch(() => {
      this.plot.setData([range, [0, 0]]);
      this.plot.setScale("x", { min: range[0], max: range[1] });
      this.plot.setSize({ width, height: TIME_AXIS_HEIGHT });
    });
  }
}
