# Later entries win. The default of every key lives in the code: see `--help`.
defaults:
  - _self_
  - mode: train
  - algo: null
  - env: null
  - optional preset: ${algo}_${env}
  - protocol: null
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# rl_runner makes the folders and the logs, and only once a config has been checked.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
    subdir: .
  job:
    name: rl_runner
    chdir: false
