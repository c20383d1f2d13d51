import { useEffect, useRef, useState } from 'preact/hooks';
import { formatDuration } from '../../../ts/protocol/figures.js';
import type { StepStatus } from '../../../ts/protocol/status.js';
import { Scroller } from '../../components/basics.js';
import { modelLink } from '../../route.js';
import { type Cell, layOut } from './graph-layout.js';

/** Sizes in pixels. A terminal is the mark for the ensemble's inputs or outputs. */
const STEP = { width: 232, height: 96 };
const TERMINAL = { width: 76, height: 28 };
const LAYER_GAP = 40;
const LANE_GAP = 16;

type Size = typeof STEP;

/** Draws an ensemble from left to right or, where that does not fit, from the top down. */
export function PipelineGraph({
  steps,
  slowest,
}: {
  steps: readonly StepStatus[];
  slowest: number | null | undefined;
}) {
  const box = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(Number.POSITIVE_INFINITY);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(entry?.contentRect.width ?? 0));
    observer.observe(box.current as HTMLDivElement);
    return () => observer.disconnect();
  }, []);

  const { steps: cells, edges, layers, lanes } = layOut(steps);
  const lengthIn = (side: keyof Size) => (layers - 2) * (STEP[side] + LAYER_GAP) + 2 * TERMINAL[side] + LAYER_GAP;
  const isWide = lengthIn('width') <= room;
  const [along, across] = isWide ? (['width', 'height'] as const) : (['height', 'width'] as const);
  const breadth = lanes * (STEP[across] + LANE_GAP) - LANE_GAP;
  const sizeOf = ({ layer }: Cell) => (layer === 0 || layer === layers - 1 ? TERMINAL : STEP);
  const startOf = ({ layer }: Cell) => layer && TERMINAL[along] + LAYER_GAP + (layer - 1) * (STEP[along] + LAYER_GAP);
  const middleOf = ({ lane }: Cell) => breadth / 2 + lane * (STEP[across] + LANE_GAP);
  const toXy = (onFlow: number, offFlow: number) => (isWide ? [onFlow, offFlow] : [offFlow, onFlow]);
  const place = (cell: Cell) => {
    const size = sizeOf(cell);
    const [left, top] = toXy(startOf(cell), middleOf(cell) - size[across] / 2);
    return { left: `${left}px`, top: `${top}px`, width: `${size.width}px`, height: `${size.height}px` };
  };
  const trace = (edge: Cell[]) =>
    edge.slice(1).map((to, at) => {
      const from = edge[at] as Cell;
      const [start, end] = [startOf(to) - LAYER_GAP, startOf(to)];
      const bend = (start + end) / 2;
      const curve = [toXy(bend, middleOf(from)), toXy(bend, middleOf(to)), toXy(end, middleOf(to))];
      return `${at === 0 ? 'M' : 'L'}${toXy(start, middleOf(from))} C${curve.join(' ')}`;
    });
  const [width, height] = toXy(lengthIn(along), breadth);
  const longest = Math.max(...steps.map(({ total_ms }) => total_ms ?? 0)) || 1;
  return (
    <div ref={box}>
      <Scroller label="The graph of the steps">
        <div class="graph" style={{ width: `${width}px`, height: `${height}px` }}>
          <svg width={width} height={height} aria-hidden="true">
            <marker
              id="arrow"
              viewBox="0 0 8 8"
              refX="8"
              refY="4"
              markerWidth="5"
              markerHeight="5"
              orient={isWide ? '0' : '90'}
            >
              <polygon points="0,0 8,4 0,8" />
            </marker>
            {edges.map((edge, at) => (
              <path key={at} d={trace(edge).join(' ')} marker-end="url(#arrow)" />
            ))}
          </svg>
          <span class="terminal" style={place({ layer: 0, lane: 0 })}>
            Inputs
          </span>
          {steps.map(({ model, total_ms, queue_ms, compute_ms }, at) => (
            <a
              key={at}
              class={at === slowest ? 'step slowest' : 'step'}
              href={modelLink(model)}
              title={model}
              style={place(cells[at] as Cell)}
            >
              <span class="step-name">
                <bdi>{model}</bdi>
              </span>
              <span class="step-time">
                {formatDuration(total_ms)} {at === slowest && <span class="step-mark">bottleneck</span>}
              </span>
              <span class="split" aria-hidden="true">
                <span class="queue" style={{ width: `${(100 * (queue_ms ?? 0)) / longest}%` }} />
                <span class="compute" style={{ width: `${(100 * (compute_ms ?? 0)) / longest}%` }} />
              </span>
              <span class="subline">
                queue {formatDuration(queue_ms)} · compute {formatDuration(compute_ms)}
              </span>
            </a>
          ))}
          <span class="terminal" style={place({ layer: layers - 1, lane: 0 })}>
            Outputs
          </span>
        </div>
      </Scroller>
    </div>
  );
}
