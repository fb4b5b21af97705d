apiVersion: apps/v1
kind: DaemonSet
{{ include "warpgauge.metadata" (dict "root" .) }}
spec:
  selector:
    matchLabels:
      {{- include "warpgauge.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "warpgauge.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The driver reports the host's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      # A Service named warpgauge would set WARPGAUGE_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- $selector := merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") }}
        {{- if .Values.gpuOperator.pauseLabel }}
        {{- $_ := set $selector "nvidia.com/gpu.deploy.client" "true" }}
        {{- end }}
        {{- toYaml $selector | nindent 8 }}
      {{- with .Values.gpuNodeLabels }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions: [{key: {{ quote . }}, operator: Exists}]
              {{- end }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.agents.enabled }}
      # Jobs run this file, so the container that faces the network never mounts it.
      initContainers:
        - name: install-agent
          image: {{ include "warpgauge.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [install-agent, /agent]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
            {{- with .Values.securityContext.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: agent-library, mountPath: /agent}
      {{- end }}
      containers:
        - name: warpgauge
          image: {{ include "warpgauge.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --web.listen-address=:{{ .Values.port }}
            {{- if .Values.webConfigSecret }}
            - --web.config.file=/etc/warpgauge/web.yml
            {{- end }}
            {{- if .Values.cupti.enabled }}
            - --collector.cupti
            {{- end }}
            {{- if .Values.papi.enabled }}
            - --collector.papi
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            {{- if .Values.mig.enabled }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- if .Values.driverLibraryDir }}
            - {name: LD_LIBRARY_PATH, value: /driver}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          # Neither probe waits for the driver. A hung GPU is a metric, and a restart would lose it.
          livenessProbe:
            {{- include "warpgauge.probe" (dict "root" . "path" "/-/healthy") | nindent 12 }}
            periodSeconds: 20
          readinessProbe:
            {{- include "warpgauge.probe" (dict "root" . "path" "/-/ready") | nindent 12 }}
            periodSeconds: 5
          resources:
            {{- .Values.cupti.enabled | ternary .Values.cupti.resources .Values.resources | toYaml | nindent 12 }}
          securityContext:
            {{- mergeOverwrite (include "warpgauge.securityContext" . | fromYaml) .Values.securityContext | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: runtime, mountPath: /run/warpgauge}
            {{- if .Values.agents.enabled }}
            - {name: agent-socket, mountPath: /run/warpgauge/agents}
            {{- end }}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: log-links, mountPath: /var/log/containers, readOnly: true}
            {{- if .Values.driverLibraryDir }}
            - {name: driver, mountPath: /driver, readOnly: true}
            {{- end }}
            {{- if .Values.webConfigSecret }}
            - {name: web-config, mountPath: /etc/warpgauge, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: runtime
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- if .Values.agents.enabled }}
        # On the node, so that the jobs' mounts outlive this pod.
        - name: agent-socket
          hostPath: {path: {{ quote .Values.agents.socketDir }}, type: DirectoryOrCreate}
        - name: agent-library
          hostPath: {path: {{ quote .Values.agents.libraryDir }}, type: DirectoryOrCreate}
        {{- end }}
        # The folder, since the kubelet makes a new socket when it restarts.
        - name: pod-resources
          hostPath: {path: {{ quote .Values.kubelet.podResourcesDir }}, type: Directory}
        - name: log-links
          hostPath: {path: {{ quote .Values.kubelet.containerLogDir }}, type: Directory}
        {{- with .Values.driverLibraryDir }}
        - name: driver
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- with .Values.webConfigSecret }}
        - name: web-config
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
