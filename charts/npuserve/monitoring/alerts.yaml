# An ordinary Prometheus rule file. `monitoring.rules` wraps it in a PrometheusRule.
groups:
  - name: npuserve
    rules:
      # Only a language model counts generated tokens. While one starts, the next alert covers it.
      - alert: NpuserveModelUnavailable
        expr: |
          max by (namespace, inference_model) (npuserve_model_condition{condition="Available"}) == 0
          and max by (namespace, inference_model) (npuserve_model_replicas_wanted) > 0
          unless (
            max by (namespace, inference_model) (npuserve_model_condition{condition="Reconciling"}) == 1
            and max by (namespace, inference_model) (last_over_time(npuserve_generated_tokens_total[1d]))
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_model }} has no ready replica."
          description: "Run `npuserve status {{ $labels.inference_model }} -n {{ $labels.namespace }}`."
      # The default of llm.startupTime, and the 10 minutes that every model gets.
      - alert: NpuserveLanguageModelUnavailable
        expr: |
          max by (namespace, inference_model) (npuserve_model_condition{condition="Available"}) == 0
          and max by (namespace, inference_model) (npuserve_model_replicas_wanted) > 0
          and max by (namespace, inference_model) (last_over_time(npuserve_generated_tokens_total[1d]))
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_model }} has had no ready replica for longer than a start takes."
          description: "Run `npuserve status {{ $labels.inference_model }} -n {{ $labels.namespace }}`."
      - alert: NpuserveModelStalled
        expr: max by (namespace, inference_model, reason) (npuserve_model_condition{condition="Stalled"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_model }} is stalled: {{ $labels.reason }}."
          description: "Run `npuserve status {{ $labels.inference_model }} -n {{ $labels.namespace }}`."
      - alert: NpuserveModelErrors
        expr: |
          sum by (namespace, inference_model) (rate(npuserve_requests_total{outcome="server_error"}[5m]))
          / sum by (namespace, inference_model) (rate(npuserve_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_model }} fails {{ $value | humanizePercentage }} of its requests."
          description: "Run `npuserve logs {{ $labels.inference_model }} -n {{ $labels.namespace }}`."
      - alert: NpuserveModelDegraded
        expr: max by (namespace, inference_model) (npuserve_model_condition{condition="Degraded"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Most answers of {{ $labels.namespace }}/{{ $labels.inference_model }} are server errors."
          description: "Run `npuserve status {{ $labels.inference_model }} -n {{ $labels.namespace }}`."
      - alert: NpuserveAutoscalerBlind
        expr: max by (namespace, inference_model) (npuserve_model_condition{condition="ScalingActive"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The load of {{ $labels.namespace }}/{{ $labels.inference_model }} cannot be read, so it keeps its cards."
          description: Its ScalingActive condition says what to check.
      - alert: NpuserveCardsShort
        expr: sum by (class) (npuserve_cards_wanted) - sum by (class) (npuserve_cards_held) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Models want {{ $value }} more {{ $labels.class }} than they hold."
          description: Run `npuserve devices` to see who holds each card.
      - alert: NpuserveWakeFailing
        expr: sum by (namespace, inference_model) (increase(npuserve_activator_requests_total{outcome!="forwarded"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.namespace }}/{{ $labels.inference_model }} got a 503 while it woke."
          description: It found no card, loaded for longer than autoscaling.wakeTimeout and any llm.startupTime, or had too many callers.
      - alert: NpuserveOperatorDown
        expr: absent(npuserve_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No npuserve operator leads.
          description: Running models serve on, but none is updated, scaled or woken.
      - alert: NpuserveReconcileErrors
        expr: sum(rate(npuserve_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The npuserve operator keeps failing to reconcile.
          description: Its log names the model and the error.
