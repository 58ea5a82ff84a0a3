# Settings are those of Chialà et al., appendix E. The constant is our addition.
format_version: 1
title: "PEMix Table 1: RT and U-MCAR"
experiments:
- data: tadpole
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, weight_decay: 1.0e-5, epochs: 1000, patience: 40, raw_adjacency: true}
    pemix: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, components: 5, positions: 8, raw_adjacency: true}
- data: graphmso
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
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
- data: pems-bay
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0, lr: 0.001, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0, lr: 0.003, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0, lr: 0.001, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.3, lr: 0.003, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.1, lr: 0.003, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.001, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 5, positions: 16}
- data: engrad
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.3, lr: 0.001, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.001, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 32, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50, components: 8, positions: 16}
- data: tadpole
  mechanism: u-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, weight_decay: 1.0e-5, epochs: 1000, patience: 40, raw_adjacency: true}
    pemix: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, components: 5, positions: 8, raw_adjacency: true}
- data: graphmso
  mechanism: u-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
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
- data: pems-bay
  mechanism: u-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.1, lr: 0.001, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.003, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0, lr: 0.001, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0, lr: 0.003, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.1, lr: 0.001, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.1, lr: 0.001, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50, components: 5, positions: 8}
- data: engrad
  mechanism: u-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    constant: {}
    gnn-zero: {hidden: 128, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50}
    gnn-median: {hidden: 128, dropout: 0.3, lr: 0.001, epochs: 500, patience: 50}
    gnn-mi: {hidden: 128, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50}
    gnn-mim: {hidden: 128, dropout: 0.1, lr: 0.001, epochs: 500, patience: 50}
    fp: {hidden: 64, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.001, epochs: 1000, patience: 40}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.001, epochs: 1000, patience: 40}
    gcnmf: {hidden: 16, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40, components: 5, likelihood: legacy}
    pemix: {hidden: 16, dropout: 0.5, lr: 0.001, epochs: 500, patience: 50, components: 5, positions: 8}
