"""The functions that users call: thin fronts that check options and join the layers."""
