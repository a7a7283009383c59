"""Whitens samples: L⁻¹ x, where L Lᵀ is their covariance. See `whiten.cpu` and `whiten.gpu`."""
