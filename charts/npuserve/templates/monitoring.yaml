{{- define "npuserve.monitoringMetadata" -}}
namespace: {{ .Release.Namespace }}
labels: {{ include "npuserve.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) | toJson }}
{{- end }}
{{- define "npuserve.watchedNamespaces" -}}
namespaceSelector:
  {{- with .Values.watchNamespaces }}
  matchNames: {{ toJson . }}
  {{- else }}
  any: true
  {{- end }}
{{- end }}
{{- $name := include "npuserve.fullname" . }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  {{- include "npuserve.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "npuserve.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # Their `namespace` label is a model's, not their own.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-models
  {{- include "npuserve.monitoringMetadata" . | nindent 2 }}
spec:
  {{- include "npuserve.watchedNamespaces" . | nindent 2 }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: npuserve
      npuserve.io/role: server
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_annotation_npuserve_io_model]
          targetLabel: inference_model
        - sourceLabels: [__meta_kubernetes_pod_label_npuserve_io_revision]
          targetLabel: revision
      # A pool's pod exports the series of all its members.
      metricRelabelings:
        - sourceLabels: [member]
          regex: (.+)
          targetLabel: inference_model
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-routers
  {{- include "npuserve.monitoringMetadata" . | nindent 2 }}
spec:
  {{- include "npuserve.watchedNamespaces" . | nindent 2 }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: npuserve
      npuserve.io/role: router
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
{{- end }}

{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  {{- include "npuserve.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- $metadata := include "npuserve.monitoringMetadata" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  {{- merge $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  npuserve.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
