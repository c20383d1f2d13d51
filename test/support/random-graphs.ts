/** Seeded ONNX graphs from `x` to `y`, of operators that do and do not mix rows, between reshapes and transposes. */

import type { Node } from '../../benches/onnx.js';
import { pick, type Random } from '../../benches/workload.js';
import { onnx } from './onnx.js';

export const ROW_SHAPE = [4, 6];

/** A tensor in the graph. In `shape`, -1 is the batch axis. */
interface Value {
  name: string;
  shape: number[];
}

class Builder {
  readonly nodes: Node[] = [];
  readonly constants = {};
  isSound = true;

  constructor(readonly below: Random) {}

  add(operator: string, inputs: string[], attributes = {}): string {
    const name = `${operator}_${this.nodes.length}`;
    this.nodes.push([name, operator, inputs, attributes]);
    return name;
  }

  constant(data: Float32Array | BigInt64Array, dims = [data.length]): string {
    const name = `constant_${Object.keys(this.constants).length}`;
    this.constants[name] = [data, dims];
    return name;
  }

  integers(values: number[], dims?: number[]): string {
    return this.constant(BigInt64Array.from(values, BigInt), dims);
  }

  /** Picks an axis: any axis one time in five, and otherwise one that is not the batch axis. */
  axisOf({ shape }: Value): number {
    const own = [...shape.keys()].filter((axis) => shape[axis] !== -1);
    const axis = this.below(5) === 0 ? shape.indexOf(-1) : pick(own, this.below);
    if (shape[axis] === -1) this.isSound = false;
    return this.below(2) ? axis : axis - shape.length;
  }

  transpose({ name, shape }: Value, perm: number[]): Value {
    return { name: this.add('Transpose', [name], { perm }), shape: perm.map((axis) => shape[axis]) };
  }

  batchFirst(value: Value): Value {
    const batch = value.shape.indexOf(-1);
    return batch === 0
      ? value
      : this.transpose(value, [batch, ...[...value.shape.keys()].filter((it) => it !== batch)]);
  }

  /** Adds a reshape to a constant shape, or to one computed from the input's, as exporters write it. */
  reshape(value: Value, rowShape: number[]): Value {
    const rows = () => this.add('Gather', [this.add('Shape', ['x']), this.integers([0])]);
    const target = this.below(2)
      ? this.integers([-1, ...rowShape])
      : this.add('Concat', [rows(), this.integers(rowShape)], { axis: 0 });
    return { name: this.add('Reshape', [this.batchFirst(value).name, target]), shape: [-1, ...rowShape] };
  }
}

const same = ({ shape }: Value, name: string): Value => ({ name, shape });

const STEPS: ((graph: Builder, value: Value) => Value)[] = [
  (graph, it) => same(it, graph.add(pick(['Tanh', 'Abs', 'Neg', 'Relu', 'Sigmoid'], graph.below), [it.name])),
  (graph, it) => graph.reshape(it, pick([[24], [2, 12], [6, 4], [2, 3, 4]], graph.below)),
  (graph, it) => {
    const axes = [...it.shape.keys()];
    return graph.transpose(
      it,
      it.shape.map(() => axes.splice(graph.below(axes.length), 1)[0]),
    );
  },
  (graph, it) => same(it, graph.add('Softmax', [it.name], { axis: graph.axisOf(it) })),
  (graph, it) =>
    same(it, graph.add('CumSum', [it.name, graph.integers([graph.axisOf(it)], [])], { reverse: graph.below(2) })),
  (graph, it) => {
    const operator = pick(['ReduceMax', 'ReduceMin', 'ReduceMean', 'ReduceL2'], graph.below);
    const reduced = graph.add(operator, [it.name], { axes: [graph.axisOf(it)] });
    const scaled = graph.add('Mul', [reduced, graph.constant(Float32Array.of(pick([0.5, 0.01], graph.below)), [])]);
    return same(it, graph.add(pick(['Add', 'Sub', 'Max'], graph.below), [it.name, scaled]));
  },
  (graph, it) => {
    const { name, shape } = it.shape.at(-1) === -1 ? graph.batchFirst(it) : it;
    const size = shape.at(-1);
    const weights = Float32Array.from({ length: size * size }, () => (graph.below(200) - 100) / 100 / Math.sqrt(size));
    return { name: graph.add('MatMul', [name, graph.constant(weights, [size, size])]), shape };
  },
  (graph, it) => {
    // A reversal.
    const bounds = [[-1], [-1000], [graph.axisOf(it)], [-1]].map((values) => graph.integers(values));
    return same(it, graph.add('Slice', [it.name, ...bounds]));
  },
];

/** Makes a random graph. It is sound if it has no operator that works along the batch axis. */
export function randomGraph(below: Random): { file: Uint8Array; isSound: boolean; nodes: Node[] } {
  const graph = new Builder(below);
  let value: Value = { name: 'x', shape: [-1, ...ROW_SHAPE] };
  for (let steps = 3 + below(6); steps > 0; steps--) value = pick(STEPS, below)(graph, value);
  graph.nodes.push(['y', 'Identity', [graph.reshape(value, ROW_SHAPE).name]]);
  const tensor = ['FP32', ['batch', ...ROW_SHAPE]];
  const { nodes, constants, isSound } = graph;
  return { file: onnx({ inputs: { x: tensor }, outputs: { y: tensor }, nodes, constants }), isSound, nodes };
}
