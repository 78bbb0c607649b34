# Alerts for `hidractl metrics --objects --listen ADDRESS` on each node, scraped as the job "hidra".
groups:
  - name: hidra
    rules:
      - alert: HidraUnreachable
        expr: up{job="hidra"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no exporter, or neither the module nor hidrad"}
      - alert: HidraNotServing
        expr: hidra_open == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} may not serve; hidractl status says why"}
      - alert: HidraNodeAbsent
        expr: hidra_member == 0 and on (instance) hidra_quorate == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.peer }} is not in the view"}
      - alert: HidraViewsChurn
        expr: increase(hidra_views_total[10m]) > 6
        labels: {severity: warning}
        annotations: {summary: "The view keeps changing; see hidractl history on {{ $labels.instance }}"}
      - alert: HidraLinkFaulty
        expr: (hidra_link_up == 0 or hidra_link_narrow == 1) and on (instance, peer) hidra_member == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Link {{ $labels.link }} to node {{ $labels.peer }} is down or narrow"}
      - alert: HidraLeaseTight
        expr: hidra_worst_lateness_seconds > hidra_lease_seconds / 2 and changes(hidra_worst_lateness_seconds[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has stalled for half a lease; run hidractl doctor"}
      - alert: HidraFramesRejected
        expr: rate(hidra_frames_rejected_total{reason=~"key|forged|version|config"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} drops frames for their {{ $labels.reason }}"}
      - alert: HidraServiceDown
        expr: hidra_service_healthy == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} does not run; hidractl service says why"}
      - alert: HidraServiceFailing
        expr: hidra_service_failed_nodes > 0 or delta(hidra_service_restarts[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} has been restarted or has moved after a failure; see hidractl history"}
      - alert: HidraServicesAtRisk
        expr: hidra_service_faults > 0 or (hidra_services_listed == 0 and hidra_open == 1)
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Services may not fail over; run hidractl doctor on {{ $labels.instance }}"}
      - alert: HidraObjectUnavailable
        expr: hidra_object_state{state!="serving"}
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.object }} is {{ $labels.state }}"}
      - alert: HidraObjectDegraded
        expr: hidra_object_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.object }} lacks a copy or a disk; hidractl objects says which"}
      - alert: HidraObjectUnreplicated
        expr: hidra_object_current_copies < 2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.object }} would not survive another failure"}
