"""The node cache: a daemon that hands verified artifacts to pods through an inline CSI volume."""
