# An example: what a pod adds to report its kernels. The chart must have agents.enabled.
apiVersion: v1
kind: Pod
metadata:
  name: job-with-agent
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: YOUR_IMAGE
      resources:
        limits: {nvidia.com/gpu: 1}
      env:
        - {name: CUDA_INJECTION64_PATH, value: /opt/warpgauge/libwarpgauge_agent.so}
        - {name: WARPGAUGE_AGENT_MODE, value: sampled}
      volumeMounts:
        - {name: warpgauge-library, mountPath: /opt/warpgauge, readOnly: true}
        - {name: warpgauge-socket, mountPath: /run/warpgauge/agents, readOnly: true}
  # Created if missing, so that the job never waits for the exporter.
  volumes:
    - name: warpgauge-library
      hostPath: {path: /opt/warpgauge, type: DirectoryOrCreate}
    - name: warpgauge-socket
      hostPath: {path: /run/warpgauge/agents, type: DirectoryOrCreate}
