# The boards' recipe on rel-f1, under both protocols.
format_version: 1
title: "Tuned ensembles on rel-f1"
comparisons:
- &rolling
  dataset: rel-f1
  task: driver-top3
  methods: [rdl-pemix]
  seeds: 1
  tune: 12
  settings: {protocol: rolling, ensemble: 5}
- {<<: *rolling, task: driver-dnf}
- {<<: *rolling, task: driver-position}
- {<<: *rolling, task: driver-circuit-compete}
- &frozen
  <<: *rolling
  settings: {protocol: frozen, ensemble: 5}
- {<<: *frozen, task: driver-dnf}
- {<<: *frozen, task: driver-position}
