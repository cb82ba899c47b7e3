"""Source in, IR out: `python` and `metal` each provide a `source.Source`, and know no device."""
