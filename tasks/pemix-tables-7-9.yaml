# Settings are those of Chialà et al., appendix E. S-MCAR takes those of RT, which equal those of U-MCAR.
format_version: 1
title: "PEMix Tables 7 to 9: propagation under three mechanisms"
experiments:
- data: tadpole
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
- data: tadpole
  mechanism: u-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
- data: tadpole
  mechanism: s-mcar
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    fp: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true}
    pcfi: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true}
    fisf: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40}
