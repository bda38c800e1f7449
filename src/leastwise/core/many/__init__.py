"""The Grams of many models, for groups or for responses, in few arrays and by few calls of a kernel."""
