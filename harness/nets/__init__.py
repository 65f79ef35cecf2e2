"""The networks that families are assembled from."""
