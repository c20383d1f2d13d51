# A tenth of the requests go to the next release of the models. It needs KServe 0.20 or later, with the Gateway API.
# To promote it, give the first predictor its storageUri and remove `canary`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: sentiment
  annotations:
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    minReplicas: 2
    model:
      modelFormat: { name: triton }
      runtime: nereid
      protocolVersion: v2
      storageUri: gs://example-bucket/models/current
  canary:
    - trafficPercent: 10
      predictor:
        name: next
        minReplicas: 1
        model:
          name: kserve-container
          modelFormat: { name: triton }
          runtime: nereid
          protocolVersion: v2
          storageUri: gs://example-bucket/models/next
