# Settings are those of Chialà et al., appendix E. The constant is our addition.
format_version: 1
title: "PEMix Table 2: native gaps"
experiments:
- data: aqi
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.1, lr: 0.01, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.3, lr: 0.01, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.3, lr: 0.001, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.1, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50, components: 5, positions: 8}
- data: pv-us
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0, lr: 0.003, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.3, lr: 0.003, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.3, lr: 0.003, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.3, lr: 0.001, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: gaussian}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 3, positions: 4}
- data: metr-la
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0, lr: 0.001, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.1, lr: 0.001, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0, lr: 0.001, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.3, lr: 0.003, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0, lr: 0.003, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0, lr: 0.003, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0, lr: 0.003, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.001, epochs: 1000, patience: 40, components: 5, likelihood: gaussian}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 5, positions: 16}
