"""What all devices share: buffers, plans, the intake of arguments, compiled variants and the disk cache.

A new device implements `device.Device`.
"""
