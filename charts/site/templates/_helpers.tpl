{{- define "fedatlas.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fedatlas.image" -}}
{{ .Values.image.repository }}{{ if .Values.image.digest }}@{{ .Values.image.digest }}{{ else }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* What the "restricted" Pod Security Standard asks, and no access to the cluster. */}}
{{- define "fedatlas.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.user }}
  runAsGroup: {{ int .Values.user }}
  fsGroup: {{ int .Values.user }}
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.seLinuxLevel }}
  seLinuxOptions: {level: {{ quote . }}}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fedatlas.container" -}}
image: {{ include "fedatlas.image" . | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Not every cluster enforces network policies, so the port is on loopback unless someone is to read it. */}}
{{- define "fedatlas.metrics" -}}
"{{ if .Values.metrics.from }}0.0.0.0{{ else }}127.0.0.1{{ end }}:9464"
{{- end }}

{{- define "fedatlas.probes" -}}
startupProbe:
  exec: {command: [fedatlas, ping, {{ quote . }}]}
  periodSeconds: 5
  timeoutSeconds: 10
  failureThreshold: 360  # half an hour, since the site reads all of its data before it answers
readinessProbe:
  exec: {command: [fedatlas, ping, {{ quote . }}]}
  periodSeconds: 15
  timeoutSeconds: 10
{{- end }}
