"""The devices: each is a code generator and a `Device`."""
