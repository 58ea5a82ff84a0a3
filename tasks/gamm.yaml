# GAMM's twelve graphs, with our further imputers and the whole taxonomy. It takes days on a CPU.
format_version: 1
title: "GAMM: imputation under each mechanism"
imputations:
- &plan
  data: cora
  imputers: [mean, median, neighbour-mean, fp, pcfi, fisf, mixture, mixture-pe, context, ot-tab, griot]
  mechanisms: [mcar, a-mar, a-mnar, s-mar, s-mnar, n-mar, n-mnar, g-mar, g-mnar]
  rates: [0.2, 0.5, 0.8]
  repeats: 8
- {<<: *plan, data: citeseer}
- {<<: *plan, data: pubmed}
- {<<: *plan, data: chameleon}
- {<<: *plan, data: squirrel}
- {<<: *plan, data: actor}
- {<<: *plan, data: minesweeper}
- {<<: *plan, data: roman-empire}
- {<<: *plan, data: tolokers}
- {<<: *plan, data: cornell}
- {<<: *plan, data: texas}
- {<<: *plan, data: wisconsin}
