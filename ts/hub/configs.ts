/** A pipeline's models, and the config.pbtxt of each and of the ensemble that joins them. */

import { configType } from '../config/datatypes.js';
import { quote } from '../config/print.js';

export interface Tensor {
  name: string;
  datatype: string;
  /** Without the batch axis. */
  dims: number[];
  /** Its name in the ensemble, where that differs. */
  as?: string;
  optional?: boolean;
  labels?: string;
}

export interface Member {
  /** The model is named `ENTRY-ROLE`. */
  role: string;
  backend: string;
  inputs: Tensor[];
  outputs: Tensor[];
  parameters: Record<string, string | number | boolean | undefined>;
}

export interface Pipeline {
  maxBatchSize: number;
  members: Member[];
  /** Of the ensemble. */
  inputs: Tensor[];
  outputs: Tensor[];
}

export function memberName(entry: string, { role }: Pick<Member, 'role'>): string {
  return `${entry}-${role}`;
}

export function memberConfig({ backend, inputs, outputs, parameters }: Member, maxBatchSize: number): string {
  const set = Object.entries(parameters).filter(([, value]) => value !== undefined);
  return lines(
    `backend: ${quote(backend)}`,
    ...signature(maxBatchSize, inputs, outputs),
    ...set.map(([key, value]) => `parameters { key: ${quote(key)} value { string_value: ${quote(String(value))} } }`),
  );
}

export function ensembleConfig(entry: string, { maxBatchSize, members, inputs, outputs }: Pipeline): string {
  const map = (side: string) => (tensor: Tensor) =>
    `    ${side}_map { key: ${quote(tensor.name)} value: ${quote(tensor.as ?? tensor.name)} }`;
  const step = (member: Member) => [
    '  step {',
    `    model_name: ${quote(memberName(entry, member))}`,
    '    model_version: -1',
    ...member.inputs.map(map('input')),
    ...member.outputs.map(map('output')),
    '  }',
  ];
  // Labels are a file of the member's, from which the ensemble's output inherits them.
  const outer = ({ name, as = name, datatype, dims, optional }: Tensor) => ({ name: as, datatype, dims, optional });
  return lines(
    'platform: "ensemble"',
    ...signature(maxBatchSize, inputs.map(outer), outputs.map(outer)),
    'ensemble_scheduling {',
    ...members.flatMap(step),
    '}',
  );
}

function signature(maxBatchSize: number, inputs: Tensor[], outputs: Tensor[]): string[] {
  const line =
    (side: string) =>
    ({ name, datatype, dims, optional, labels }: Tensor) => {
      const more = `${optional ? ' optional: true' : ''}${labels ? ` label_filename: ${quote(labels)}` : ''}`;
      const shape = dims.join(', ') || 1;
      return `${side} { name: ${quote(name)} data_type: ${configType(datatype)} dims: [ ${shape} ]${more} }`;
    };
  return [`max_batch_size: ${maxBatchSize}`, ...inputs.map(line('input')), ...outputs.map(line('output'))];
}

function lines(...texts: string[]): string {
  return `${texts.join('\n')}\n`;
}
