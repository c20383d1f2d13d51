//! One 3×224×224 FP32 image as JSON, beside `serde_json` doing the same work.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nereid_tensor::Bytes;
use nereid_wire::{RequestSizeLimits, Response, decode_request, encode_response};

fn image_as_json(criterion: &mut Criterion) {
    let values: Vec<f32> = (0..3 * 224 * 224).map(|index| (index as f32 * 0.618_034).sin()).collect();
    let data = serde_json::to_string(&values).expect("floats serialise");
    let body = format!(r#"{{"inputs":[{{"name":"x","datatype":"FP32","shape":[3,224,224],"data":{data}}}]}}"#);
    let decode =
        || decode_request(body.as_bytes(), Bytes::new(), &RequestSizeLimits::default()).expect("the request is valid");
    let (mut request, format) = decode();
    let outputs = vec![("y".into(), request.inputs.remove(0).1)];
    let response = Response { model_name: "m".into(), model_version: 1, outputs, ..Response::default() };

    let mut group = criterion.benchmark_group("image as JSON");
    group.throughput(Throughput::Elements(values.len() as u64));
    group.bench_function("decode", |bench| bench.iter(decode));
    group.bench_function("decode, serde_json", |bench| bench.iter(|| serde_json::from_str::<Vec<f32>>(&data)));
    group.bench_function("encode", |bench| bench.iter(|| encode_response(&response, &format)));
    group.bench_function("encode, serde_json", |bench| bench.iter(|| serde_json::to_vec(&values)));
    group.finish();
}

criterion_group!(benches, image_as_json);
criterion_main!(benches);
