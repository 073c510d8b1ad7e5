"""`--tuner`: Ray Tune's own controller, feeding an ordinary sweep's journal.

Two Tuners in one Ray job can run each other's code, so each gets a driver process of its own:

    driver, book   in the sweep's loop: the journal, and the notebook's commands
    harness        on a worker, for no CPU: gets the cell's inputs, starts the controller, relays
    controller     that Ray driver: runs the cell, and then `fit()` under an `observer`

The controller sends these, as JSON, beside the "put" of trial_spec.py.
`id` is Tune's name for a trial.

    began    {metric, mode, experiment, total, dimensions, ids}
    trial    {id, config?, state?, error?, traceback?, checkpoint?}
    report   {id, metrics, after?}     `after`: it went back to so many reports, by a checkpoint
    output   {id, text}
    waiting  {text}
    ended    {finished, fault?}        `finished`: Tune has nothing left to run

It is sent {halt: true} and {stop: id}.
"""
