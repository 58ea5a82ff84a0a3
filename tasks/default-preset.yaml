# The default method beside one network, the trees and a constant. Data sets are found under --data.
format_version: 1
title: "The default preset"
comparisons:
- &f1
  dataset: rel-f1
  task: driver-top3
  methods: [blend, rdl-pemix, lightgbm, constant]
  seeds: 5
- {<<: *f1, task: driver-dnf}
- {<<: *f1, task: driver-position}
- {<<: *f1, task: driver-circuit-compete}
- &other
  dataset: trial-oncology
  task: study-terminated
  methods: [blend, rdl-pemix, lightgbm, constant]
  seeds: 5
- {<<: *other, task: study-enrollment}
- {<<: *other, task: study-outcome}
- {<<: *other, dataset: stack-stats, task: user-engagement}
- {<<: *other, dataset: stack-stats, task: user-posts}
- {<<: *other, dataset: stack-stats, task: posts-score}
