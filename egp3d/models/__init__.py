"""Upsamplers and their weights. `registry` lists them."""
