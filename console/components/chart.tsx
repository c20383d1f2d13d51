import { useEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { useStore } from '../store.js';
import { theme } from './header.js';

const HEIGHT = 170;
const GRID = { stroke: '#8884', width: 1 };

/** Each has a contrast of 3 or more on both themes' cards. */
export const COLORS = { teal: '#1098ad', violet: '#845ef7', amber: '#d9770b', red: '#f03e3e' };

export interface Series {
  label: string;
  color: string;
  /** Null where there is no figure. */
  values: (number | null)[];
}

export interface ChartProps {
  title: string;
  /** In seconds since the epoch. */
  times: number[];
  series: Series[];
  format(value: number | null): string;
}

export function Chart({ title, times, series, format }: ChartProps) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);
  const chosenTheme = useStore(theme);
  // The series' names and colours never change, so the plot is made once.
  useEffect(() => {
    const element = box.current as HTMLDivElement;
    const made = new uPlot(describePlot(element, series, format), [[]], element);
    plot.current = made;
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData([times, ...series.map(({ values }) => values)]), [times, series, chosenTheme]);
  const peaks = series.map(({ label, values }) => `${label} peaks at ${format(Math.max(0, ...values.map(Number)))}`);
  return (
    <section class="card chart" aria-label={title}>
      <h2>{title}</h2>
      <div ref={box} role="img" aria-label={peaks.join(', ')} />
    </section>
  );
}

function describePlot(element: HTMLElement, series: Series[], format: ChartProps['format']): uPlot.Options {
  const style = getComputedStyle(element);
  const axis = { stroke: () => style.color, font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const clock = (seconds: number, parts: Intl.DateTimeFormatOptions) =>
    new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: 'h23', ...parts });
  // Away from the cursor, the legend gives the latest figure.
  const shown = (plot: uPlot, value: number | null, line: number, at: number | null) =>
    at === null ? (plot.data[line]?.at(-1) ?? null) : value;
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 18, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: 'model' } },
    legend: { markers: { width: 0, fill: (_, line) => series[line - 1]?.color ?? '' } },
    scales: { y: { range: (_, __, most) => [0, (most || 1) * 1.1] } },
    axes: [
      {
        ...axis,
        grid: { show: false },
        size: 26,
        incrs: [60, 120],
        values: (_, ticks) => ticks.map((it) => clock(it, { timeStyle: 'short' })),
      },
      { ...axis, grid: GRID, size: 58, space: 36, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: 'At', value: (...given) => clock(shown(...given) ?? 0, { timeStyle: 'medium' }) },
      ...series.map(
        ({ label, color }): uPlot.Series => ({
          label,
          stroke: color,
          fill: `${color}1f`,
          width: 1.75,
          points: { show: false, filter: lonePoints, size: 4, fill: color },
          value: (...given) => format(shown(...given)),
        }),
      ),
    ],
  };
}

/** A figure between two gaps has no line, so it is drawn as a point. */
function lonePoints(plot: uPlot, line: number): number[] {
  const values = Array.from(plot.data[line] ?? []);
  const has = (at: number) => typeof values[at] === 'number';
  return values.flatMap((_, at) => (has(at) && !has(at - 1) && !has(at + 1) ? at : []));
}
