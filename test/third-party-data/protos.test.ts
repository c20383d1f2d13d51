/** Our protos were written afresh. On the wire they must be Triton's. */

import { join } from 'node:path';
import protobuf from 'protobufjs';
import { expect, test } from 'vitest';
import { ROOT } from '../support/process.js';

/** Every message, enum and service, without comments or order. */
function describeProtos(folder: string, files = ['grpc_service.proto', 'health.proto']) {
  const root = new protobuf.Root();
  root.loadSync(
    files.map((file) => join(ROOT, folder, file)),
    { keepCase: true },
  );
  const found = {};
  const each = (items, describe) => Object.fromEntries(items.map((item) => [item.name, describe(item)]));
  const visit = (node) => {
    if (node instanceof protobuf.Enum) found[node.fullName] = { ...node.values };
    if (node instanceof protobuf.Type)
      found[node.fullName] = each(node.fieldsArray, (field) => ({
        number: field.id,
        type: field.resolvedType?.fullName ?? field.type,
        key: field.keyType,
        repeated: field.repeated,
        oneof: field.partOf?.name,
        packed: field.options?.packed,
      }));
    if (node instanceof protobuf.Service)
      found[node.fullName] = each(node.methodsArray, (method) => ({
        request: [method.resolvedRequestType.fullName, Boolean(method.requestStream)],
        response: [method.resolvedResponseType.fullName, Boolean(method.responseStream)],
      }));
    node.nestedArray?.forEach(visit);
  };
  visit(root.resolveAll());
  return found;
}

test("our descriptors agree with Triton's", () => {
  const theirs = describeProtos('../shared/data/triton/proto');
  expect(Object.keys(theirs['.inference.GRPCInferenceService'])).toHaveLength(20);
  const ours = describeProtos('proto');
  // The standard health service has this method, and Triton's copy lacks it.
  const { Watch } = ours['.grpc.health.v1.Health'];
  expect(ours).toEqual({ ...theirs, '.grpc.health.v1.Health': { ...theirs['.grpc.health.v1.Health'], Watch } });
});

test("our descriptors of the old API agree with the TensorRT Inference Server's", () => {
  const [folder, old] = ['../shared/data/triton/proto-trtis-v1', '.nvidia.inferenceserver'];
  const theirs = describeProtos(folder, ['grpc_service.proto']);
  expect(Object.keys(theirs[`${old}.GRPCService`])).toHaveLength(7);
  const ours = JSON.parse(
    JSON.stringify(describeProtos('proto', ['trtis.proto'])).replaceAll('".inference.', `"${old}.`),
  );

  // Today's config stands in for the old one, and may have more.
  const config = describeProtos(folder, ['model_config.proto']);
  expect(ours).toMatchObject(JSON.parse(JSON.stringify(config)));

  // We leave out the counts of calls other than inference.
  const server = theirs[`${old}.ServerStatus`];
  for (const field of Object.keys(server).filter((name) => name.endsWith('_stats'))) {
    delete theirs[server[field].type];
    delete server[field];
  }
  // What was really sent, and what tensorrtserver reads.
  const regions = theirs[`${old}.SharedMemoryControlResponse`].shared_memory_status;
  delete theirs[regions.type];
  regions.type = `${old}.SharedMemoryStatus`;

  const todays = Object.keys(describeProtos('proto', ['model_config.proto'])).map((name) =>
    name.replace('.inference', old),
  );
  for (const name of todays) for (const side of [ours, theirs]) delete side[name];
  expect(ours).toEqual(theirs);
});
