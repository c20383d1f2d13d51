/** A line plot, as an SVG that stands alone or inside a page. */

import { escapeMarkup, showNumber } from './text.js';

export interface Point {
  x: number;
  y: number;
  /** The text of the point's tooltip. */
  note?: string;
  /** A short text to draw beside the point. */
  label?: string;
}

export interface Series {
  name: string;
  /** The points, in the order in which the line joins them. */
  points: readonly Point[];
}

export interface Axis {
  label: string;
  /** Where a linear axis starts, if not at 0. It is rounded down to a tick. */
  from?: number;
  /** By default, an axis is logarithmic if its values are far apart. */
  scale?: 'linear' | 'log';
}

export interface Plot {
  title: string;
  x: Axis;
  y: Axis;
  series: readonly Series[];
  /** A horizontal dashed line, such as a latency budget. */
  limit?: { y: number; label: string } | undefined;
}

interface AxisScale {
  label: string;
  ticks: number[];
  /** Where a value lies along the axis, from 0 at the first tick to 1 at the last. */
  share(value: number): number;
}

const WIDTH = 720;
const LEFT = 76;
const RIGHT = 690;
const TOP = 44;
const BOTTOM = 344;
const LEGEND_TOP = BOTTOM + 64;
const LEGEND_LINE = 20;
const LOG_FROM_RATIO = 30;
/** Okabe and Ito's palette, which colour-blind readers can tell apart. Further series repeat it with dashed lines. */
const COLOURS = ['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', '#000000'];
const DASHES = ['none', '7 4', '2 3'];

/** Draws a plot as SVG, leaving out points that are not finite or not above 0. */
export function plotSvg({ title, x, y, series, limit }: Plot): string {
  const isDrawn = (point: Point) => [point.x, point.y].every((value) => Number.isFinite(value) && value > 0);
  const drawn = series.map(({ name, points }) => ({ name, points: points.filter(isDrawn) }));
  const valuesOf = (key: 'x' | 'y') => drawn.flatMap(({ points }) => points.map((point) => point[key]));
  const xScale = fitScale(x, valuesOf('x'));
  const yScale = fitScale(y, [...valuesOf('y'), ...(limit ? [limit.y] : [])]);
  const left = (value: number) => Number((LEFT + xScale.share(value) * (RIGHT - LEFT)).toFixed(1));
  const top = (value: number) => Number((BOTTOM - yScale.share(value) * (BOTTOM - TOP)).toFixed(1));

  const drawSeries = ({ name, points }: Series, index: number) => {
    const colour = COLOURS[index % COLOURS.length];
    const dashes = DASHES[Math.floor(index / COLOURS.length) % DASHES.length];
    const stroke = `fill="none" stroke="${colour}" stroke-width="2" stroke-dasharray="${dashes}"`;
    const legend = LEGEND_TOP + index * LEGEND_LINE;
    const dot = (point: Point) => {
      const hint = [name, point.note, `${x.label}: ${showNumber(point.x)}`, `${y.label}: ${showNumber(point.y)}`];
      const tip = `<title>${escapeMarkup(hint.filter(Boolean).join('\n'))}</title>`;
      const beside = point.label
        ? label(left(point.x), top(point.y) + (index % 2 ? 18 : -8), 'middle', point.label)
        : '';
      return `<circle cx="${left(point.x)}" cy="${top(point.y)}" r="4" fill="${colour}">${tip}</circle>${beside}`;
    };
    return [
      `<polyline points="${points.map((point) => `${left(point.x)},${top(point.y)}`).join(' ')}" ${stroke}/>`,
      ...points.map(dot),
      `<path d="M${LEFT} ${legend - 4}h26" ${stroke}/>`,
      label(LEFT + 34, legend, 'start', name),
    ];
  };

  const height = LEGEND_TOP + drawn.length * LEGEND_LINE;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" width="${WIDTH}" height="${height}" role="img" aria-label="${escapeMarkup(title)}" font-family="system-ui, sans-serif" font-size="13" fill="#222">`,
    `<rect width="${WIDTH}" height="${height}" fill="#fff"/>`,
    label(LEFT, 18, 'start', title, ' font-size="15" font-weight="600"'),
    ...xScale.ticks.flatMap((tick) => [
      `<path d="M${left(tick)} ${TOP}V${BOTTOM}" stroke="#e3e3e3"/>`,
      label(left(tick), BOTTOM + 18, 'middle', showNumber(tick)),
    ]),
    ...yScale.ticks.flatMap((tick) => [
      `<path d="M${LEFT} ${top(tick)}H${RIGHT}" stroke="#e3e3e3"/>`,
      label(LEFT - 8, top(tick) + 4, 'end', showNumber(tick)),
    ]),
    `<path d="M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}" fill="none" stroke="#666"/>`,
    label((LEFT + RIGHT) / 2, BOTTOM + 40, 'middle', xScale.label),
    label(-(TOP + BOTTOM) / 2, 18, 'middle', yScale.label, ' transform="rotate(-90)"'),
    ...(limit
      ? [
          `<path d="M${LEFT} ${top(limit.y)}H${RIGHT}" stroke="#666" stroke-dasharray="5 5"/>`,
          label(LEFT + 6, top(limit.y) + (yScale.share(limit.y) > 0.9 ? 15 : -6), 'start', limit.label, ' fill="#666"'),
        ]
      : []),
    ...drawn.flatMap(drawSeries),
    '</svg>\n',
  ].join('\n');
}

function label(x: number, y: number, anchor: 'start' | 'middle' | 'end', text: string, attributes = ''): string {
  return `<text x="${x}" y="${y}" text-anchor="${anchor}"${attributes}>${escapeMarkup(text)}</text>`;
}

function fitScale({ label, scale, from = 0 }: Axis, values: readonly number[]): AxisScale {
  const [least, most] = values.length > 0 ? [Math.min(...values), Math.max(...values)] : [1, 1];
  const isLog = scale ? scale === 'log' : most / least >= LOG_FROM_RATIO;
  const [ticks, warp] = isLog ? [logTicks(least, most), Math.log] : [linearTicks(from, most), Number];
  const first = warp(ticks[0] as number);
  const last = warp(ticks.at(-1) as number);
  return {
    label: isLog ? `${label}, log scale` : label,
    ticks,
    share: (value) => (warp(value) - first) / (last - first),
  };
}

function linearTicks(from: number, most: number): number[] {
  const unit = 10 ** Math.floor(Math.log10((most - from) / 6));
  const step = unit * ([1, 2, 5].find((multiple) => (most - from) / (unit * multiple) <= 6) ?? 10);
  const first = Math.floor(from / step);
  return Array.from({ length: Math.ceil(most / step) - first + 1 }, (_, index) => (first + index) * step);
}

function logTicks(least: number, most: number): number[] {
  const low = Math.floor(Math.log10(least)) - 1;
  const high = Math.ceil(Math.log10(most)) + 1;
  const multiples = most / least > 1000 ? [1] : [1, 2, 5];
  const round = Array.from({ length: high - low + 1 }, (_, index) =>
    multiples.map((it) => it * 10 ** (low + index)),
  ).flat();
  return round.slice(
    round.findLastIndex((tick) => tick <= least),
    round.findIndex((tick) => tick > most) + 1,
  );
}
