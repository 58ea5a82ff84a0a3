# One repeat, so no test can reach significance.
format_version: 1
title: "OT-tab and GRIOT on one graph"
imputations:
- data: texas
  imputers: [mean, fp, ot-tab, griot]
  mechanisms: [a-mnar, n-mnar]
  rates: [0.5]
  repeats: 1
