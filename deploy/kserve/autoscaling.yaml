# Scales on the time that requests spend in queues. It needs KEDA, and a Prometheus that scrapes annotated pods and
# labels their series with `namespace` and `pod`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: ner
  namespace: default
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/autoscalerClass: keda
    serving.kserve.io/enable-prometheus-scraping: "true"
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 8
    model:
      modelFormat: { name: triton }
      runtime: nereid
      protocolVersion: v2
      storageUri: s3://example-bucket/models
    autoScaling:
      metrics:
        - type: External
          external:
            metric:
              backend: prometheus
              serverAddress: http://prometheus-operated.monitoring.svc:9090
              # Seconds spent in queues each second, which is how many requests wait on average.
              query: sum(rate(nereid_queue_duration_seconds_sum{namespace="default", pod=~"ner-predictor-.*"}[1m]))
            # KEDA divides the query by this, so there is a replica for every four that wait.
            target:
              type: Value
              value: "4"
