"""The built-in encoders, one per module. `qhybrid.recipe.registry` lists them."""
