"""Converts a TensorFlow SavedModel to ONNX, with tf2onnx."""

import sys

from conversion_job import ConversionJob, Converted

OPSET = "18"


def convert(job: ConversionJob) -> Converted:
    from tf2onnx.convert import main

    path = job.file("model.onnx")
    flags = {"--saved-model": job.source["path"], "--output": path, "--opset": OPSET}
    flags |= {
        "--tag": job.parameters.get("TF_GRAPH_TAG", ""),
        "--signature_def": job.parameters.get("TF_SIGNATURE_DEF", ""),
    }
    # Its command is the only public way in for a SavedModel.
    sys.argv = ["tf2onnx", *(f"{flag}={value}" for flag, value in flags.items() if value)]
    main()
    return {"path": path}
