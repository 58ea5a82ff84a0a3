# The context imputer beside the median, and the imputers that lead on each graph in small-gamm.yaml.
format_version: 1
title: "The context imputer in GAMM, at one rate"
imputations:
- &plan
  data: texas
  imputers: [context, median, fp, mixture]
  mechanisms: [mcar, a-mar, a-mnar, n-mar, n-mnar]
  rates: [0.5]
  repeats: 5
- {<<: *plan, data: wisconsin}
- {<<: *plan, data: minesweeper, imputers: [context, median, mixture]}
- {<<: *plan, data: tolokers, imputers: [context, median, neighbour-mean, mixture]}
- {<<: *plan, data: cora, imputers: [context, median], mechanisms: [a-mar, a-mnar, n-mar, n-mnar]}
