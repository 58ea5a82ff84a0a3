# The five methods under native and injected NULLs, with runs cut short to fit two cores.
format_version: 1
title: "Five methods under missingness"
comparisons:
- &shared
  dataset: rel-f1
  task: driver-top3
  methods: [rdl-stock, rdl, rdl-mim, rdl-gmm, rdl-pemix]
  inject: [none, "u-mcar:0.5", "u-mcar:0.9", "rt:0.5", "rt:0.9", "n-mnar:0.5", "n-mnar:0.9"]
  seeds: 5
  settings: {ensemble: 1, epochs: 3, max_steps: 16, batch_size: 256, learning_rate: 0.003}
- {<<: *shared, task: driver-position}
- {<<: *shared, task: qualifying-position}
- {<<: *shared, dataset: trial-oncology, task: study-enrollment}
- {<<: *shared, dataset: stack-stats, task: posts-score}
