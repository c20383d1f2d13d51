# Set the image to the one that you built and pushed.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: nereid
  annotations:
    # For KServe's defaults for Triton: protocol v2, and explicit model control when there is no storage URI.
    serving.kserve.io/server-type: tritonserver
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2, grpc-v2]
  # A service asks for it by `runtime: nereid`. With autoSelect it would take over Triton's, GPU ones too.
  supportedModelFormats:
    - { name: triton, version: "2" }
    - { name: onnx, version: "1" }
    - { name: tensorrt, version: "8" }
    - { name: tensorflow, version: "1" }
    - { name: tensorflow, version: "2" }
    - { name: pytorch, version: "1" }
    - { name: openvino }
  containers:
    - name: kserve-container
      image: registry.example.com/nereid:0.1.0
      args:
        - nereid
        - --model-repository=/mnt/models
        - --http-address=0.0.0.0
        - --http-port=8080
        - --grpc-port=9000
        # Together they fit in a pod's default grace period of 30 s.
        - --exit-delay-secs=5
        - --exit-timeout-secs=20
      # The ports open once the models have loaded. This allows that 10 minutes.
      startupProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
        periodSeconds: 2
        failureThreshold: 300
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 5
        timeoutSeconds: 3
      # Knative points an httpGet liveness probe at the service's one port, which may be gRPC's.
      livenessProbe:
        exec:
          command:
            - node
            - --eval
            - "http.get('http://127.0.0.1:8080/v2/health/live', (it) => process.exit(it.statusCode === 200 ? 0 : 1))"
        periodSeconds: 10
        timeoutSeconds: 5
      resources:
        requests: { cpu: "1", memory: 2Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        runAsUser: 1000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
      volumeMounts:
        - { name: nereid-cache, mountPath: /var/cache/nereid }
        - { name: nereid-tmp, mountPath: /tmp }
  volumes:
    - { name: nereid-cache, emptyDir: {} }
    - { name: nereid-tmp, emptyDir: {} }
