# The graph of Ferrini et al. (2026), found under --data. Every method has its default settings.
format_version: 1
title: "Electric under RT, with every ablation"
experiments:
- data: electric.npz
  mechanism: rt
  rates: [0, 0.2, 0.5, 0.8, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
  - constant
  - gnn-zero
  - gnn-median
  - gnn-mi
  - gnn-mim
  - fp
  - pcfi
  - fisf
  - gcnmf
  - pemix
  - fp-pe-mechanism
  - pcfi-pe-mechanism
  - fisf-pe-mechanism
  - fp-pe-downstream
  - pcfi-pe-downstream
  - fisf-pe-downstream
  - gcnmf-pe-downstream
  - pe-only-gcn
  - pe-only-mlp
  - pe-only-linear
  - pemix-no-pe
  - pemix-frozen
