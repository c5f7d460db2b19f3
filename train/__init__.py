"""From episodes to adapters. The only package that imports TRL."""
