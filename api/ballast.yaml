ballast:
  # Read by `dask scheduler --preload dask_ballast.preload`.
  strategy: adaptive
  profile: null
  record: false
  name: null
  store: ballast-runs
  # The preload's recording is cut into runs of about this length.
  run-length: 1h
  # Who this process's clients work for; by default its login name.
  user: null
  # For `ballast usage`: the price of a reserved core-hour and GB-hour, or a file of machine types to take them from.
  prices:
    core-hour: null
    gb-hour: null
    machines: null
  # How long a task that is declared to need more than any worker has waits for a larger one.
  worker-wait: 15s
  # The most that one worker may overflow to its scratch disk: a size, 0 for none, or auto for 10 times its memory limit.
  overflow-limit: auto
  # Whether a run keeps the code that it names: true, without its strings and comments; verbatim; or false.
  store-source: true
