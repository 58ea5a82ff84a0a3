# No model is trained.
format_version: 1
title: "PEMix Table 6: co-missingness"
experiments:
- data: aqi
  diagnose: true
- data: pv-us
  diagnose: true
- data: metr-la
  diagnose: true
