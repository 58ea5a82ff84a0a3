# Data sets are found under --data, or fetched with --download.
format_version: 1
title: "RelBench leaderboard: classification"
boards:
- board: classification
  method: blend
  tune: 12
  settings: {protocol: rolling, ensemble: 5}
