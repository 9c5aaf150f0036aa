"""The placement rules. `protocols` says what a rule is; `registry` lists them in order."""
