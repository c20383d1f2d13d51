/** A model whose batches end when the test says so. */

export async function heldModel(server, name: string, { batchSize = 1, fails = (_: number[]) => false } = {}) {
  const started: number[][] = [];
  let isOpen = false;
  const waiting: (() => void)[] = [];
  const tensor = { datatype: 'FP32', dims: [-1] };
  await server.register(name, {
    maxBatchSize: batchSize,
    inputs: { x: tensor },
    outputs: { y: tensor },
    async execute({ x }) {
      const firsts = Array.from({ length: x.shape[0] }, (_, index) => x.data[index * x.shape[1]]);
      started.push(firsts);
      if (!isOpen) await new Promise<void>((resolve) => waiting.push(resolve));
      if (fails(firsts)) throw new Error('a bad row');
      return { y: x };
    },
  });
  const step = () => {
    for (const resolve of waiting.splice(0)) resolve();
  };
  const open = () => {
    isOpen = true;
    step();
  };
  return { started, step, open };
}
