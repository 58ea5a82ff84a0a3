# Data sets are found under --data, or fetched with --download.
format_version: 1
title: "RelBench leaderboard: recommendation"
boards:
- board: recommendation
  method: blend
  tune: 12
  settings: {protocol: rolling, ensemble: 5}
