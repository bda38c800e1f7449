"""One model for each group or response, and the `Fits` that holds them. Each model is called a member.

- `call` is the entry point, and `binding` reads its arguments.
- `joint` solves members together as arrays, by `groups` or by `responses`.
- `lockstep` fits the others singly with shared passes, on rows that `grouping` labels and `chunks` gathers.
- `windows` fits rolling windows, whose members overlap.
- `fits` is the public result, made of `members` and their `statistics`, and shown by `printout`.
- `prediction` predicts and scores new rows.
"""
