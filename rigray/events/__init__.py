"""Events from and to the outside: sources, rules, sinks and federation links."""
