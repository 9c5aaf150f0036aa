"""A real control plane on this machine, to try Berth on and to test it against."""
