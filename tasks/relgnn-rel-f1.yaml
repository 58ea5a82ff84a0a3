# RelGNN with its authors' layers and heads, on RelBench's published setting.
format_version: 1
title: "RelGNN on rel-f1"
comparisons:
- &shared
  dataset: rel-f1
  task: driver-top3
  backbones: [relgnn]
  preset: paper
  score: frozen
  seeds: 5
  # An epoch is only three steps here, and validation still rises after ten.
  settings: {layers: 1, heads: 2, threads: 1, epochs: 30, learning_rate: 0.001}
- <<: *shared
  task: driver-dnf
  # At RelBench's constant rate, validation swings by 0.08 between epochs.
  settings: {layers: 2, heads: 1, threads: 1, learning_rate: 0.001, decay_learning_rate: true}
- {<<: *shared, task: driver-position, settings: {layers: 1, heads: 4, threads: 1}}
