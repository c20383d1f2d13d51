# Under Knative, apply this over a service that is ready. The new revision gets a tenth of the requests, and the last
# one keeps the rest. Remove canaryTrafficPercent to promote it, or set it to 0 to go back.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: sentiment
  annotations:
    serving.kserve.io/deploymentMode: Knative
spec:
  predictor:
    canaryTrafficPercent: 10
    model:
      modelFormat: { name: triton }
      runtime: nereid
      protocolVersion: v2
      storageUri: gs://example-bucket/models/next
