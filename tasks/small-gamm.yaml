# Five graphs in full, without the two transport imputers; of the others, only their homophily.
format_version: 1
title: "GAMM, sized for two cores"
imputations:
- &plan
  data: texas
  imputers: [mean, neighbour-mean, fp, pcfi, fisf, mixture, mixture-pe]
  mechanisms: [mcar, a-mar, a-mnar, n-mar, n-mnar]
- {<<: *plan, data: wisconsin}
- {<<: *plan, data: minesweeper}
- {<<: *plan, data: tolokers}
- {<<: *plan, data: cora, mechanisms: [a-mar, a-mnar, n-mar, n-mnar]}
- {data: citeseer, imputers: []}
- {data: pubmed, imputers: []}
- {data: chameleon, imputers: []}
- {data: squirrel, imputers: []}
- {data: actor, imputers: []}
- {data: roman-empire, imputers: []}
- {data: cornell, imputers: []}
