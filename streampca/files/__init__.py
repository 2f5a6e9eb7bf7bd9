"""Locations, locks and atomic outputs: where bytes are, whatever they mean."""
