/** Lays an ensemble's steps out in layers, from its inputs to its outputs. */

import type { StepStatus } from '../../../ts/protocol/status.js';

/** A place in the graph. `lane` is across the flow, and counts from its middle. */
export interface Cell {
  layer: number;
  lane: number;
}

export interface GraphLayout {
  /** The cell of each step. The inputs are alone in layer 0, and the outputs in the last. */
  steps: Cell[];
  /** Each edge, as the cells that it passes through. */
  edges: Cell[][];
  layers: number;
  lanes: number;
}

const INPUTS = -1;

export function layOut(steps: readonly StepStatus[]): GraphLayout {
  const outputs = steps.length;
  const writers = steps.flatMap(({ writes_output }, position) => (writes_output ? position : []));
  const sources = [...steps.map(({ after, reads_input }) => (reads_input ? [INPUTS, ...after] : after)), writers];
  const columns: Cell[][] = [];
  const addCell = (layer: number) => {
    const cell = { layer, lane: 0 };
    columns[layer] = [...(columns[layer] ?? []), cell];
    return cell;
  };
  const cells = new Map([[INPUTS, addCell(0)]]);
  const ancestors = new Map<number, Set<number>>();
  const cellOf = (node: number) => cells.get(node) as Cell;
  for (const [node, from] of sources.entries()) {
    ancestors.set(node, new Set(from.flatMap((source) => [source, ...(ancestors.get(source) ?? [])])));
    const lastLayer =
      node === outputs ? columns.length - 1 : Math.max(0, ...from.map((source) => cellOf(source).layer));
    cells.set(node, addCell(lastLayer + 1));
  }
  const edges = sources.flatMap((from, node) =>
    from
      // An edge that a longer path implies would only add crossings.
      .filter((source) => !from.some((other) => ancestors.get(other)?.has(source)))
      .map((source) => {
        const [start, end] = [cellOf(source), cellOf(node)];
        // An edge has a lane of its own in each layer that it crosses, so that it passes behind no step.
        const between = Array.from({ length: end.layer - start.layer - 1 }, (_, at) => addCell(start.layer + 1 + at));
        return [start, ...between, end];
      }),
  );
  const laneBefore = (cell: Cell) => {
    const lanes = edges.flatMap((edge) => edge[edge.indexOf(cell) - 1]?.lane ?? []);
    return lanes.reduce((sum, lane) => sum + lane, 0) / (lanes.length || 1);
  };
  for (const column of columns)
    for (const [at, cell] of column.toSorted((a, b) => laneBefore(a) - laneBefore(b)).entries())
      cell.lane = at - (column.length - 1) / 2;
  const lanes = Math.max(...columns.map(({ length }) => length));
  return { steps: steps.map((_, position) => cellOf(position)), edges, layers: columns.length, lanes };
}
