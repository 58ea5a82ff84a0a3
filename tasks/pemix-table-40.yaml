# Settings are those of Chialà et al., appendix E.
format_version: 1
title: "PEMix Table 40: a trained against a frozen mixture"
experiments:
- data: engrad
  mechanism: rt
  rates: [0.2, 0.5, 0.8]
  seeds: [1, 43, 15, 118, 222]
  methods:
    pemix: {hidden: 32, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50, components: 8, positions: 16}
    pemix-frozen: {hidden: 32, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50, components: 8, positions: 16}
