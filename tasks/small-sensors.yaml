# The paper's settings for the full data sets. Both files are found under --data.
format_version: 1
title: "A week of METR-LA and 36 stations of AQI, sized for two cores"
experiments:
- data: metr_la_week1.npz
  horizon: 12
  seeds: [1, 43]
  diagnose: true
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
- data: aqi36.npz
  seeds: [1, 43]
  diagnose: true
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
- data: metr_la_week1.npz
  mechanism: rt
  horizon: 12
  rates: [0, 0.5, 0.9]
  seeds: [1, 43]
  diagnose: true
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
