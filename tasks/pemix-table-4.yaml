# The paper gives no settings for the variants, so each takes those of its base method
# (Chialà et al., appendix E) and PEMix's number of positions.
format_version: 1
title: "PEMix Table 4: where positions are used"
experiments:
- data: tadpole
  mechanism: rt
  rates: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
  seeds: [1, 43, 15, 118, 222]
  methods:
    pemix: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, components: 5, positions: 8, raw_adjacency: true}
    pemix-no-pe: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, components: 5, positions: 8, raw_adjacency: true}
    fp-pe-mechanism: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true, positions: 8}
    pcfi-pe-mechanism: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true, positions: 8}
    fisf-pe-mechanism: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, positions: 8}
    gcnmf-pe-downstream: {hidden: 16, dropout: 0, lr: 0.01, weight_decay: 1.0e-5, epochs: 1000, patience: 40, raw_adjacency: true, positions: 8}
    fp-pe-downstream: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, mute_test_nodes: true, positions: 8}
    pcfi-pe-downstream: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, first_column_distances: true, positions: 8}
    fisf-pe-downstream: {hidden: 64, dropout: 0.5, lr: 0.01, epochs: 1000, patience: 40, positions: 8}
    pe-only-gcn: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, positions: 8}
    pe-only-mlp: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, positions: 8}
    pe-only-linear: {hidden: 16, dropout: 0, lr: 0.005, epochs: 500, patience: 50, positions: 8}
- data: pv-us
  seeds: [1, 43, 15, 118, 222]
  methods:
    pemix: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 3, positions: 4}
    pemix-no-pe: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, components: 3, positions: 4}
    fp-pe-mechanism: {hidden: 64, dropout: 0.3, lr: 0.003, epochs: 1000, patience: 40, positions: 4}
    pcfi-pe-mechanism: {hidden: 64, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40, positions: 4}
    fisf-pe-mechanism: {hidden: 64, dropout: 0.3, lr: 0.001, epochs: 1000, patience: 40, positions: 4}
    gcnmf-pe-downstream: {hidden: 16, dropout: 0, lr: 0.01, epochs: 1000, patience: 40, components: 5, likelihood: gaussian, positions: 4}
    fp-pe-downstream: {hidden: 64, dropout: 0.3, lr: 0.003, epochs: 1000, patience: 40, positions: 4}
    pcfi-pe-downstream: {hidden: 64, dropout: 0.5, lr: 0.003, epochs: 1000, patience: 40, positions: 4}
    fisf-pe-downstream: {hidden: 64, dropout: 0.3, lr: 0.001, epochs: 1000, patience: 40, positions: 4}
    pe-only-gcn: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, positions: 4}
    pe-only-mlp: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, positions: 4}
    pe-only-linear: {hidden: 16, dropout: 0.5, lr: 0.01, epochs: 500, patience: 50, positions: 4}
