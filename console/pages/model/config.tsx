import type { ModelDetails, ServingStatus } from '../../../ts/protocol/status.js';
import type { TensorMetadata } from '../../../ts/protocol/types.js';
import { Card, CodeBlock } from '../../components/basics.js';
import { Diagnostics } from './diagnostics.js';

export function ConfigTab({ model, serving }: { model: ModelDetails; serving: ServingStatus }) {
  const remarks = model.diagnostics.filter(({ severity }) => severity !== 'error');
  return (
    <>
      <div class="columns">
        <Tensors title="Inputs" tensors={serving.inputs} />
        <Tensors title="Outputs" tensors={serving.outputs} />
      </div>
      {remarks.length > 0 && <Diagnostics title="Warnings and notices" diagnostics={remarks} />}
      <Card title="Config" aside={<span class="muted">With all that the server has filled in</span>}>
        <CodeBlock label="The config's text" text={serving.config} />
      </Card>
    </>
  );
}

function Tensors({ title, tensors }: { title: string; tensors: readonly (TensorMetadata & { optional?: boolean })[] }) {
  return (
    <Card title={title}>
      <table>
        <thead>
          <tr>
            <th scope="col">Name</th>
            <th scope="col">Type</th>
            <th scope="col">Shape</th>
          </tr>
        </thead>
        <tbody>
          {tensors.map(({ name, datatype, shape, optional }) => (
            <tr key={name}>
              <th scope="row">
                {name} {optional && <span class="muted">optional</span>}
              </th>
              <td class="mono">{datatype}</td>
              <td class="mono">[{shape.join(', ')}]</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Card>
  );
}
