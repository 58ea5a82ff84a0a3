# Train once, then lose cells from the validation cut on. Data sets are found under --data.
title: Outages
comparisons:
- &outages
  dataset: rel-f1
  task: driver-position
  methods: [rdl, rdl-carry, rdl-outages, context-pemix]
  outage: ["columns:0.5", "u-mcar:0.7", "rt:0.5"]
  seeds: 5
  settings: {ensemble: 1}
- {<<: *outages, task: driver-top3}
- {<<: *outages, task: driver-dnf}
# The two larger databases get shorter runs.
- {<<: *outages, dataset: stack-stats, task: posts-score, settings: &short {ensemble: 1, epochs: 3}}
- {<<: *outages, dataset: trial-oncology, task: study-enrollment, settings: *short}
