"""`--tuner`: Ray Tune's own controller, feeding an ordinary sweep's journal.

Two Tuners in one Ray job can run each other's code, so each gets a driver process of its own:

    harness      on a worker, for no CPU: gets the cell's inputs, starts the controller, relays
    controller   that Ray driver: runs the cell, and then `fit()` with our callback

The controller sends loop/tuner_driver.py these, as JSON, beside the "put" of trial_spec.py.
`id` is Tune's name for a trial, and `outcome` has the fields of a TrialOutcome.

    began    {metric, mode, experiment, total, dimensions, ids}
    trial    {id, config?, state?, outcome?, checkpoint?}
    report   {id, metrics, after?}     `after`: it went back to so many reports, by a checkpoint
    output   {id, text}
    waiting  {text}
    ended    {finished, fault?, outcome?}   `finished`: Tune has nothing left to run

It is sent {halt: true} and {stop: id}.
"""
