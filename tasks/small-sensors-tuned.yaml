# The context imputer beside the best of the paper's methods, on the same network. Dropout is the
# paper's for FP, and each method's learning rate is chosen on validation.
format_version: 1
title: "FP and the context imputer on two sensor networks, tuned alike"
experiments:
- data: aqi36.npz
  seeds: &seeds [1, 43, 15, 118, 222]
  tune: true
  settings: {dropout: 0.3}
  methods: &methods {fp: {}, context-pemix: {}}
- data: metr_la_week1.npz
  horizon: 12
  seeds: *seeds
  tune: true
  settings: {dropout: 0}
  methods: *methods
