/** Types that describe a pipeline, and functions that print the config.pbtxt of each member and of the ensemble. */

import { configType } from '../../config/datatypes.js';
import { quote } from '../../config/print.js';

/** An input or output of one of a pipeline's models. */
export interface PipelineTensor {
  name: string;
  datatype: string;
  /** The tensor's shape, without the batch axis. */
  dims: number[];
  /** The tensor's name in the ensemble, where that differs. */
  as?: string;
  optional?: boolean;
  labels?: string;
}

/** One of the models in a pipeline's ensemble, such as its tokenizer. */
export interface PipelineMemberConfig {
  /** What the model does, such as `tokenizer`. It is named `ENTRY-ROLE`. */
  role: string;
  backend: string;
  /** Set if the model's inputs and outputs have different numbers of rows, so that they share no batch axis. */
  isUnbatched?: boolean;
  inputs: PipelineTensor[];
  outputs: PipelineTensor[];
  parameters: Record<string, string | number | boolean | undefined>;
}

/** The ensemble that `nereid pull` writes: an ONNX model and the steps around it. */
export interface PipelineConfig {
  /** The ensemble's batch size. It is above 1 only if a request's rows can be given one shape. */
  maxBatchSize: number;
  /** The members' batch size. Rows of one shape from different requests may share a batch that large. */
  memberBatchSize: number;
  /** The ensemble's own parameters. */
  parameters: PipelineMemberConfig['parameters'];
  members: PipelineMemberConfig[];
  /** The ensemble's own inputs, as `outputs` are its outputs. */
  inputs: PipelineTensor[];
  outputs: PipelineTensor[];
}

export function memberName(entry: string, { role }: Pick<PipelineMemberConfig, 'role'>): string {
  return `${entry}-${role}`;
}

export function memberConfig(member: PipelineMemberConfig, maxBatchSize: number): string {
  const { backend, inputs, outputs, parameters, isUnbatched } = member;
  return lines(
    `backend: ${quote(backend)}`,
    ...signature(isUnbatched ? 0 : maxBatchSize, inputs, outputs),
    ...parameterLines(parameters),
  );
}

export function ensembleConfig(entry: string, pipeline: PipelineConfig): string {
  const { maxBatchSize, members, inputs, outputs, parameters } = pipeline;
  const map = (side: string) => (tensor: PipelineTensor) =>
    `    ${side}_map { key: ${quote(tensor.name)} value: ${quote(tensor.as ?? tensor.name)} }`;
  const step = (member: PipelineMemberConfig) => [
    '  step {',
    `    model_name: ${quote(memberName(entry, member))}`,
    '    model_version: -1',
    ...member.inputs.map(map('input')),
    ...member.outputs.map(map('output')),
    '  }',
  ];
  // Labels are a file of the member's, from which the ensemble's output inherits them.
  const outer = ({ name, as = name, datatype, dims, optional }: PipelineTensor) => ({
    name: as,
    datatype,
    dims,
    optional,
  });
  return lines(
    'platform: "ensemble"',
    ...signature(maxBatchSize, inputs.map(outer), outputs.map(outer)),
    ...parameterLines({ 'nereid.split': maxBatchSize === 1 || undefined, ...parameters }),
    'ensemble_scheduling {',
    ...members.flatMap(step),
    '}',
  );
}

function signature(maxBatchSize: number, inputs: PipelineTensor[], outputs: PipelineTensor[]): string[] {
  const line =
    (side: string) =>
    ({ name, datatype, dims, optional, labels }: PipelineTensor) => {
      const more = `${optional ? ' optional: true' : ''}${labels ? ` label_filename: ${quote(labels)}` : ''}`;
      const shape = [...(maxBatchSize === 0 ? [-1] : []), dims.join(', ') || 1].join(', ');
      // A step's text or count is one value for each row, which only a batch axis implies.
      const reshape = maxBatchSize === 0 && dims.join() === '1' ? ' reshape { shape: [ -1 ] }' : '';
      return `${side} { name: ${quote(name)} data_type: ${configType(datatype)} dims: [ ${shape} ]${reshape}${more} }`;
    };
  return [`max_batch_size: ${maxBatchSize}`, ...inputs.map(line('input')), ...outputs.map(line('output'))];
}

function parameterLines(parameters: PipelineMemberConfig['parameters']): string[] {
  return Object.entries(parameters)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `parameters { key: ${quote(key)} value { string_value: ${quote(String(value))} } }`);
}

function lines(...texts: string[]): string {
  return `${texts.join('\n')}\n`;
}

/** A tensor with one text or file in each row. */
export function strings(name: string): PipelineTensor {
  return { name, datatype: 'BYTES', dims: [1] };
}

export function integers(name: string, dims: number[]): PipelineTensor {
  return { name, datatype: 'INT64', dims };
}
