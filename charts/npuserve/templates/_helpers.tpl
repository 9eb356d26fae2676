{{/* Short enough to leave room for a suffix such as -simulated-npu. */}}
{{- define "npuserve.fullname" -}}
{{- $name := contains "npuserve" .Release.Name | ternary .Release.Name (printf "%s-npuserve" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "npuserve.selectorLabels" -}}
app.kubernetes.io/name: npuserve
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{- define "npuserve.labels" -}}
{{ include "npuserve.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes (list $ NAME). Empty if the values give no way to find that image. */}}
{{- define "npuserve.image" -}}
{{- $root := first . -}}
{{- $name := last . -}}
{{- if hasKey $root.Values.images $name -}}
{{- get $root.Values.images $name -}}
{{- else if $root.Values.registry -}}
{{- trimSuffix "/" $root.Values.registry }}/npuserve/{{ $name }}:{{ $root.Values.tag | default $root.Chart.AppVersion -}}
{{- end -}}
{{- end -}}

{{- define "npuserve.operatorImage" -}}
{{- include "npuserve.image" (list . "operator") | required "Set `registry` to where the images are. `make publish REGISTRY=...` builds and pushes them." -}}
{{- end -}}

{{/* A line of a pod's spec. */}}
{{- define "npuserve.imagePullSecrets" -}}
{{- $references := list -}}
{{- range .Values.imagePullSecrets }}{{ $references = append $references (dict "name" .) }}{{ end -}}
imagePullSecrets: {{ toJson $references }}
{{- end -}}

{{/* The lines of a container's securityContext that grant it nothing. */}}
{{- define "npuserve.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "npuserve.settings" -}}
{{- $images := dict -}}
{{- range $runtime := list "builtin" "triton" "ray-serve" "bentoml" "llama-cpp" -}}
{{- with include "npuserve.image" (list $ $runtime) }}{{ $_ := set $images $runtime . }}{{ end -}}
{{- end -}}
utilityImage: {{ include "npuserve.operatorImage" . | quote }}
images: {{ toJson $images }}
classImages: {{ toJson .Values.classImages }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeCache: {{ .Values.nodeCache.enabled }}
activator: {{ .Values.activator.enabled }}
{{- $router := dict "image" (include "npuserve.image" (list . "router")) }}
router: {{ merge $router (.Values.router | default dict) | toJson }}
operatorUrl: http://{{ include "npuserve.fullname" . }}.{{ .Release.Namespace }}.svc:8080
releaseNamespace: {{ .Release.Namespace | quote }}
releaseLabels: {{ include "npuserve.selectorLabels" . | fromYaml | toJson }}
watchNamespaces: {{ toJson .Values.watchNamespaces }}
{{- end -}}
