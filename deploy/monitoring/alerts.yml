# Prometheus rules for Accelbus: see docs/operations.md. They expect its targets under the job `accelbus`.
groups:
  - name: accelbus
    rules:
      - alert: AccelbusPartDown
        expr: up{job="accelbus"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: AccelbusPartDisconnected
        expr: accelbus_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.part }} at {{ $labels.instance }} is not connected to NATS"

      - alert: AccelbusServiceWithoutLeader
        expr: max by (part) (accelbus_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every {{ $labels.part }} is a standby"

      - alert: AccelbusDiskFull
        expr: max by (instance) (accelbus_disk_full) == 1
        labels: {severity: critical}
        annotations:
          summary: "The broker's disk at {{ $labels.instance }} is full"
          description: >-
            Uploads are refused, and nothing can be recorded once the reserve is used up. Free some space there.

      - alert: AccelbusDiskFilling
        expr: min by (instance) (accelbus_disk_free_bytes / accelbus_disk_size_bytes) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the broker's disk at {{ $labels.instance }} is free"

      - alert: AccelbusRequestsFailing
        expr: sum by (operation) (rate(accelbus_request_errors_total{status=~"5..|429"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} keeps failing"
          description: The service's log says why. Look at its database first.

      - alert: AccelbusJobsFitYetWait
        expr: max(accelbus_fitting_jobs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} jobs fit, yet wait beside idle cards"
          description: >-
            The tracker does not take what the mapper proposes. With ACCELBUS_LOG=info, the mapper logs each
            refusal and its cause.

      - alert: AccelbusCardsKeptIdle
        expr: sum(accelbus_queued_jobs{cause="reserved"}) > 0 and sum(accelbus_cards{state="free"}) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} jobs would fit on cards that are kept for a larger job"
          description: Time limits let small jobs use those cards meanwhile. `accelbus why ID` names the job.

      - alert: AccelbusHostsDown
        expr: accelbus_hosts{state=~"offline|sick"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts are {{ $labels.state }}"
          description: See `accelbus hosts`. Cordon a host that is meant to be down.

      - alert: AccelbusHostsNeedUpgrade
        expr: accelbus_hosts{state="needs_upgrade"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts get no new jobs until they are upgraded"
          description: See `accelbus hosts`. Install the broker's version on those hosts.

      - alert: AccelbusCardsOutOfUse
        expr: sum by (state) (accelbus_cards{state=~"faulty|missing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cards are {{ $labels.state }}"
          description: "`accelbus gpus` has the cause. Cordon a card that waits for its repair."

      - alert: AccelbusCardsInOutsideUse
        expr: sum(accelbus_cards{state="outside_use"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} cards are used by processes that Accelbus did not start"

      - alert: AccelbusWebhookFailing
        expr: accelbus_webhook_failing_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} has been failing for {{ $value | humanizeDuration }}"
          description: Its events wait. `accelbus webhook list` has the cause.

      - alert: AccelbusBudgetNearlySpent
        expr: >-
          sum by (project) (accelbus_budget_dollars{part="spent"})
          > 0.9 * sum by (project) (accelbus_budget_dollars{part="amount"})
        labels: {severity: info}
        annotations:
          summary: "Project {{ $labels.project }} has spent over 90% of its budget"

      - alert: AccelbusRentalNotGivenBack
        expr: accelbus_rentals{state="returning"} > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.provider }} still has a machine that was given back, and may bill for it"

      - alert: AccelbusProviderStopped
        expr: accelbus_provider_stopped == 1
        labels: {severity: warning}
        annotations:
          summary: "Nothing more is rented from {{ $labels.provider }}"
          description: "`accelbus provider list` has the cause."
