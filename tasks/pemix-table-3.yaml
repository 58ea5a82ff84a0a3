# Table 3 of Chialà et al.: native NULLs, RelBench's published setting, the frozen protocol.
# The paper's RDL is rdl-stock here. Data sets are found under --data, or fetched with --download.
format_version: 1
title: "RelBench with native NULLs (PEMix, Table 3)"
comparisons:
- &shared
  dataset: rel-f1
  task: driver-top3
  methods: [rdl-stock, rdl, rdl-mim, rdl-pemix]
  preset: paper
  settings: {threads: 1}
  seeds: 3
  score: frozen
- {<<: *shared, task: driver-position}
- {<<: *shared, dataset: rel-trial, task: study-adverse}
- {<<: *shared, dataset: rel-trial, task: site-success}
- {<<: *shared, dataset: rel-trial, task: study-outcome}
- {<<: *shared, dataset: rel-stack, task: user-engagement}
