# The NULL encoders trained to convergence on a task of each database. The aggregates are off, since
# they bypass the encoder. Data sets are found under --data.
format_version: 1
title: "NULL encoders on ten databases"
comparisons:
- &encoders
  dataset: rel-f1
  task: driver-position
  encoders: [mean, mim, gmm, pemix]
  inject: [none, "rt:0.5", "n-mnar:0.5"]
  seeds: 3
  settings: &converged
    window_reach: 0
    network_rows: 10000
    ensemble: 1
    batch_size: 256
    learning_rate: 0.002
    epochs: 30
    patience: 8
- {<<: *encoders, dataset: trial-oncology, task: study-enrollment}
- {<<: *encoders, dataset: stack-stats, task: posts-score}
- {<<: *encoders, dataset: online-retail, task: customer-churn}
- {<<: *encoders, dataset: it-incidents, task: incident-reassigned}
- {<<: *encoders, dataset: movie-tweetings, task: rating-value}
- {<<: *encoders, dataset: bay-bikeshare, task: bike-idle}
- {<<: *encoders, dataset: nyc-restaurants, task: restaurant-fail}
- {<<: *encoders, dataset: oulad, task: enrolment-score}
- {<<: *encoders, dataset: startup-funding, task: company-raises}
- &backbones
  dataset: rel-f1
  task: driver-position
  encoders: [mean, pemix]
  backbones: [sage, relgnn, hgt]
  seeds: 3
  settings: *converged
- {<<: *backbones, dataset: trial-oncology, task: study-enrollment}
- {<<: *backbones, dataset: it-incidents, task: incident-reassigned}
