"""Reads a file with its format's own parser, which fails on anything that it does not know: FORMAT FILE."""

import json
import sys
from pathlib import Path

from google.protobuf.json_format import ParseDict
from openapi_spec_validator import validate
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

document = json.loads(Path(sys.argv[2]).read_text())
if sys.argv[1] == "openapi":
    validate(document)
    print(len(document["paths"]))
else:
    [resource] = ParseDict(document, ExportTraceServiceRequest()).resource_spans
    print(*(span.name for span in resource.scope_spans[0].spans))
