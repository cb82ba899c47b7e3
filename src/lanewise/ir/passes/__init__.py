"""Functions from IR to IR, one to a file. `pipeline` holds the sequence that all devices share."""
