# The paper's settings, with fewer rates and seeds.
format_version: 1
title: "GraphMSO, sized for two cores"
experiments:
- data: graphmso
  mechanism: rt
  rates: [0, 0.2, 0.5, 0.8, 0.99]
  seeds: [1, 43]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.1, lr: 0.003, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 3, positions: 16}
- data: graphmso
  mechanism: u-mcar
  rates: [0, 0.2, 0.5, 0.8, 0.99]
  seeds: [1, 43]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.3, lr: 0.003, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: gaussian}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 2, positions: 8}
