"""The projections that `projector demo` runs. They live here so that the wheel holds them."""
