"""A class for each kind of term. A new kind is a subclass of `base.Variable`, listed in `registry.KINDS`."""
