"""Many responses on the same columns, solved together from the bordered Gram of [1 X Y].

`fitting` is the entry point. It chooses each alpha by `validation`, and solves by `solver`. `members` holds the result.
"""
